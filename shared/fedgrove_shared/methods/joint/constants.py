"""The hand-set numbers of `joint`. `benchmarks/rules.py` measures what each rule buys."""

# The budget

SIDE_WEIGHT = 0.25
"""Beside the root's gradient, which has the weight 1, each other sum has this weight."""
SCREEN_WEIGHT = 2.0
"""The sum that screens pairs has this weight instead."""
MAX_NODE_NOISE = 4.0
"""A level of nodes is fitted only if its noise is under so many times its sampling variance."""
CLIP = 0.5
"""Where noise equals sampling variance, a gradient's bound is this part of a typical term."""
MAX_CLIP = 2.5
"""The bound widens as the noise lessens, up to so many typical terms."""
MAX_GAIN = 3.0
"""Scores are magnified at most so much to make up for clipping. Magnified further, they would bring
many residuals under the bound, where nothing is lost."""
MAX_GROUP_SIZE = 4
"""All the rows of one `group` count for at most so many independent people."""

# The columns

EVENTS_FOR_A_CURVE = 25
"""A number has 2 + √(I ÷ this) curves, where I is the best-known task's information."""
PEOPLE_TO_SCREEN = 20_000
"""Pairs are screened only if the labelled people number this many times `Clipping.noise_ratio`."""
MAX_FACTORS = 40
"""No more variables than this are screened in pairs, which limits the size of a message."""
MAX_PRODUCTS = 60
"""No more products than this join, which limits the time that a round takes."""
FALSE_DISCOVERIES = 0.1
"""Products join at this false discovery rate."""

# The priors

SIGNAL_WIDTH = 0.5
"""The prior on the log of the root's overall size has this scale."""
VARIABLE_DF = 4.0
"""The prior on each variable's variance is worth so many well-determined weights."""
TASK_DF = 24.0
"""The prior on N·Nᵀ is worth so many well-determined rows of M."""
TASK_CORRELATION = 0.9
"""The weights of the tasks in one series of an outcome are expected to have this correlation."""
LEAF_SCALE = 0.4
"""A leaf's τ is expected to be this: the standard deviation, in `Likelihood.unit`s, that a site's
own effects add to its linear predictor."""
MAX_SITE_SHARE = 0.95
"""At most this part of the information in a direction is taken to be one site's, since the whole is
known only roughly."""
OUTLIER = 4.0
"""An estimate is held within so many standard errors where it is evidence about other estimates."""

# The iteration

MIN_EIGENVALUE = 0.1
"""Before whitening the columns or inverting the tasks' correlations, every eigenvalue is raised to
this part of the mean one."""
MAX_GAP = 2.0
"""δ is held at or below this, which keeps the margin A at 1 or more. Where a rare outcome meets a
rare feature, the first round overstates δ many times over."""
HESSIAN_ERROR = 0.3
"""I_t·G is taken to give each task's Hessian with this relative error."""
NEGLIGIBLE_ERROR = 0.1
"""An error of this part of the scores' standard deviation leaves their correlation with the right
ones at 0.995, and so lowers an AUC by about 0.002 at most."""
PRIOR_PASSES = 6
"""The prior is updated so many times after each round."""

# Shortcuts for very large studies

SLIGHT_NOISE = 0.01
"""Rows are not whitened if `Clipping.noise_ratio` is below this."""
ENOUGH_INFORMATION = 10_000
"""In early rounds, sites sum only a sample with this much information. Those rounds only find where
to take the last gradients (Byrd and others, 2012)."""
EARLY_PART = 0.75
"""This part of the rounds are early ones."""
PEOPLE_PER_COLUMN = 200
"""With more people than this, leverage is slight, and is summed over a sample of directions."""
