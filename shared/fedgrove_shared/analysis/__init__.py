"""A protocol's analyses, which share the rounds of one run.

Each is a regression of `methods.regression`, on the study cut down to one outcome (`people`) and on
the columns of a formula (`terms`). `exact` and `noisy` are the coordinator's side, `site` is the
site's, and `results` is what they give.
"""
