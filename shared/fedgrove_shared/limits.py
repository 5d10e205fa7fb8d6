"""The largest inputs that fedgrove accepts, and the smallest count that it shows."""

MIN_COUNT = 10
"""A report hides a figure that rests on fewer people, and a model gives them no term."""
MAX_ROWS = 100_000_000
"""Rows in a table."""
MAX_LINE_BYTES = 10_000_000
"""Bytes in one line of a text table."""
MAX_COLUMNS = 20_000
"""Columns in a table, whether or not the study uses them."""
MAX_FEATURES = 1_000
"""Features in a study, and likewise inputs and derived variables."""
MAX_LEVELS = 1_000
"""Levels of one variable."""
MAX_TASKS = 200
"""Tasks in a study. An ordinal outcome has one for each level but its first."""
MAX_SITES = 1_000
"""Sites in a study."""
MAX_WORDS = 2**25
"""Sums in one reply. There is room for the largest network that `transformer` allows."""
MAX_EXPRESSION = 10_000
"""Characters, and steps, in one SQL expression of a study."""
MAX_NESTING = 100
"""Steps within steps, in one SQL expression."""
MAX_OMOP_VARIABLES = 400
"""Columns from OMOP. Each is a term of one compound SELECT, and SQLite allows 500."""
MAX_ROUNDS = 32
"""Rounds that a site answers in one run, apart from those that a lost site repeats. An exact
regression may take twice as many, and `transformer` its `max_rounds` more. Leaving each site
out in turn doubles that."""
MAX_REFITS = 10
"""Models that one run fits without some of its sites. With more sites than that, several are left
out at a time, as in ten-fold cross-validation."""
MAX_PERSON_ROWS = 1_024
"""Rows of one `group` that enter a sum with noise. Of a larger one, an arbitrary choice does."""
ROWS_PER_TERM = 3
"""Records with an outcome that a model needs for each of its terms, if real sites send exact
sums."""
MIN_EXPOSURE = 1e-6
"""The exposure of a count, in its own unit. Less is taken as none."""
MAX_EXPOSURE = 1e9
"""The exposure of a count, in its own unit."""
MAX_SYNOPSIS_TERMS = 3_500
"""Sums to which one population is fitted. A wider study is measured in blocks, for Table 1."""
MAX_FORMULA = 2_000
"""Characters in a regression's formula."""
MAX_FORMULA_TERMS = 100
"""Terms in a formula, once each `*` is multiplied out."""
MAX_COEFFICIENTS = 300
"""Coefficients that a formula's terms make, with one for each level but the first."""
MAX_SPLINE_DEGREES = 6
"""Degrees of freedom of one spline in a formula."""
MAX_SYNTHETIC_CELLS = 50_000_000
"""Rows times columns in a table of made-up people."""
MAX_ANALYSES = 50
"""Analyses in one study."""
MAX_ARMS = 12
"""Levels of the variable that an analysis names as its `effect`."""
MAX_EPSILON = 50
"""The ε of one run."""
