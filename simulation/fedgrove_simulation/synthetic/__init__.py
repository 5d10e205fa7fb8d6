"""Seeded synthetic cohorts. No row describes a real person, and every effect size is invented."""

from fedgrove_simulation.synthetic.flu import flu_cohort
from fedgrove_simulation.synthetic.labels import withhold_labels
from fedgrove_simulation.synthetic.stroke import stroke_cohort

__all__ = ["flu_cohort", "stroke_cohort", "withhold_labels"]
