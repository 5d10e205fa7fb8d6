"""`logistic`, `linear`, `poisson` and `cox`: one engine for coefficients and their errors.

`equations` holds what differs between the four. `exact` solves them from exact sums, and `noisy`
from sums with noise. Both are given a `Problem`, and return a `Solution`.
"""
