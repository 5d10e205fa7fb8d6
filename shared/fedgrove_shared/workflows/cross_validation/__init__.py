"""Internal-external cross-validation: each site is tested under a model fitted without it.

Each site is left out in turn, and the model is developed again on the others, from the first count
to the calibration (Royston, Parmar and Sylvester, 2004). The figures at the sites that were left
out are then pooled by random-effects meta-analysis (Debray and others, 2013).

A total less the same total without a site is that site's own sum. So this runs only with exact sums
and `by_site`, and `folds` leaves no site out alone that has too few people for the model.
"""
