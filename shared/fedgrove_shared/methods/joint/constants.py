"""Every hand-set number in `joint`. Test a change with `benchmarks/simulated_studies.py`."""

# How the budget is spent

SURVEY_WEIGHTS = {"site mean": 0.25, "outcomes": 0.1, "worth": 0.08}
"""Beside a gradient's 1. Curvature needs less care than gradients, since later rounds mend it."""
GRAM_WEIGHTS, GRAM_ROWS = (0.1, 0.45), 2000
"""Between those, the Gram matrix's weight is this many rows over the study's."""
NODE_WEIGHT = 0.15
"""For each level of nodes, beside the root's 1."""
NODE_NOISE = 2.0
"""A level of nodes gets budget only if its noise is under so many times its sampling variance."""
CLIP, MAX_CLIP = 0.5, 2.5
"""A gradient's bound, over the term of a typical person with the outcome, where noise and sampling
variance are equal. It widens with the fourth root of their ratio, up to the second."""
MAX_GAIN = 3.0
"""Scores are magnified to restore the curvature that clipping takes. Magnified further, they carry
many residuals under the bound, where none is lost."""
MAX_WORTH = 4
"""In rows: the most that all the rows of one `group` count for."""
WHITENING = 0.25
"""Gradients are multiplied by the Gram matrix to minus this power. Full whitening, at 0.5, spends
too much on directions in which hardly anyone differs."""
SLIGHT_NOISE = 0.01
"""Of the sampling variance. Less noise than this is not worth the time that whitening takes."""

# The columns

MIN_CURVES = 2
EVENTS_FOR_A_CURVE = 25
"""A number gets √(events ÷ this) more curves."""

# The products

PEOPLE_TO_SCREEN = 20_000
"""Pairs are screened if this many people, times a gradient's noise over its sampling variance, have
an outcome. With fewer, the budget that it takes is worth more than what it finds."""
INFORMATION_TO_SCREEN = 150
"""As n·p(1 − p). With less, choosing products flatters the reported AUC more than it helps."""
SCREEN_WEIGHT = 1.5
"""Beside a gradient's 1."""
SCREEN_ROOM = 0.8
"""Of a typical row's squared length. Shortening most rows a little uses all of the bound."""
MAX_FACTORS, MAX_PRODUCTS = 40, 60
BEND = 0.3
"""A number's shape is a factor beside its line if its curves have this much of the effect."""
MAX_KURTOSIS = 6.0
"""A factor with heavier tails is scaled down, or its products would be all outliers."""
PRODUCT_RIDGE = 0.1
"""For their first guess. A number's line and its shape give nearly the same products."""
FALSE_DISCOVERIES = 0.1
"""A false product costs little, since its weight is shrunk like any other."""
ON_TRIAL = 10
"""So many products join, though they did not pass, where the screen's error is all noise. Later
rounds read them far more clearly."""
ALWAYS_CROSSED = 7
"""Where noise is slight, so many of the strongest factors join in pairs, passed or not. Real tables
have many products that are each too weak to find."""
ROOM_NOISE = 0.06
"""That is: a gradient's noise is under so many times its sampling variance."""
SLIGHT_PRODUCT = 0.03
"""The least prior variance of a product, beside that of one which surely matters."""

# The priors

KIND_DF, VARIABLE_DF, TASK_DF = 3.0, 4.0, 24.0
"""How many weights' worth of belief holds each kind's variance, each variable's, and N·Nᵀ."""
KINSHIP = 0.9
"""The prior correlation between the weights of one outcome's tasks."""
NODE_SCALE = 0.2
"""How far a node is expected to depart from the root, beside the root's own size."""
OUTLIER = 4.0
"""In standard errors. A reading further out is no more evidence about the others, since a rare
outcome with a rare feature can put one anywhere."""
LEAF_SCALE = 0.4
"""The spread that a leaf is expected to add to a site's linear predictor."""
SITE_MEAN_SCALE = 0.25
"""How far a site's mean is expected to lie from the federation's, in standard deviations."""

# The iteration

ENOUGH_INFORMATION = 10_000
"""As n·p(1 − p). Early rounds only find where to take the last gradients, so a very large study
samples this much for them (Byrd and others, 2012)."""
PEOPLE_PER_COLUMN = 200
"""Beyond so many, one person's leverage is slight."""
CURVATURE_ERROR = 0.3
"""The relative error of one Gram matrix as every task's curvature."""
NEGLIGIBLE_ERROR = 0.05
"""Of the scores' spread. A fit has converged when the error that it may have left is under this
and the posterior's own deviation together."""
MAX_GAP = 2.0
"""Between the classes' mean scores. Where a rare outcome meets a rare feature, the first round
overstates it many times over, and a wider gap would then inflate every weight."""
PRIOR_PASSES = 6
