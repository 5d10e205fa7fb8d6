"""One definition of each measure of performance, from rows and from sums."""
