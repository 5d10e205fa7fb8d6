"""C by a sum over every pair."""

import numpy as np


def wolbers_c(time, status, risk, horizon=np.inf, entry=-np.inf):
    """`status` is 0 for censoring, 1 for the event and 2 for a competing one."""
    time, status, risk = map(np.asarray, (time, status, risk))
    is_case = (status == 1) & (time <= horizon)
    moment = time[is_case, None]
    outlasts = (time > moment) | (time == moment) & (status == 0) | (status == 2)
    pairs = outlasts & (np.asarray(entry) < moment)
    signs = np.sign(risk[is_case, None] - risk)[pairs]
    return (signs.mean() + 1) / 2 if len(signs) else np.nan
