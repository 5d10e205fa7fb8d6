"""Every site on one machine, with synthetic cohorts and baselines."""
