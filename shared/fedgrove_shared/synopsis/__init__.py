"""One release of sums, and the made-up population that is fitted to it."""
