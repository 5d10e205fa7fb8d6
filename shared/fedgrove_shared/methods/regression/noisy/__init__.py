"""The regressions with noise: a bounded estimating equation, solved in a few rounds.

Read `terms` for the equation, `survey` for the first round, `surrogate` for how one noisy gradient
becomes a long step, and `posterior` for the update and the variance. `estimator` joins these for
one equation, and `rounds` for a whole fit.
"""
