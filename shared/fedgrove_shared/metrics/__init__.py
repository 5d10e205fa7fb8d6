"""One definition of each measure of performance, from rows and from sums.

A `Measure` turns one outcome into a `Sample` of weighted rows. `from_rows` takes the people
themselves. `from_sums` takes the counts that sites added up, and makes a row of each cell, whose
weight is its count. Each `Figure` is then one function of a sample, which cannot tell the two
apart. It returns its value with its derivative in each weight, and the delta method gives the
variance from sampling and from noise. A `Performance` holds the results.

To add a figure, define it in the file of its concept (`discrimination`, `calibration` or
`accuracy`), and list it among a measure's `figures`.
"""
