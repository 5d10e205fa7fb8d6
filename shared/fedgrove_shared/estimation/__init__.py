"""Fitting generalised linear models, from rows in one place or from noisy sums over sites.

Each module defines its own symbols, which need not be those of a method that calls it.
"""
