"""Fitting generalised linear models, from rows in one place or from noisy sums over sites."""
