"""Responses in order of time, which drift and follow one another whatever the stimulus does."""

import numpy as np
from scipy.stats import t

from stimloop.models.arrays import Floats

FEWEST = 8  # trials
UNSEEN_DRIFT = 3  # a drift too slight to show within a run can still part it from the next


def dependence(values: Floats) -> float:
    """How many of a run's values are worth one independent value, when its mean is compared with another's.

    One term is for what carries over from trial to trial. The other lets drift alone part two runs by about
    as much as this one's trend moved it from start to end. The result is at most half the count.
    """
    count, carried, trend = len(values), 0.0, 0.0
    if np.ptp(values):
        centred = values - values.mean()
        carried = max(centred[1:] @ centred[:-1] / (centred @ centred), 0)
        trend = np.corrcoef(values, np.arange(count))[0, 1]
    # A line that explains r² of the variance moves by √(12 r²) sds, and each run takes half of the square.
    worth = UNSEEN_DRIFT * (1 + carried) / (1 - carried) + 6 * count * trend**2
    return float(max(min(worth, count / 2), 1))


def relation_p(x: Floats, y: Floats) -> float | None:
    """Two-sided, for the slope of y on x once a steady drift and the trial before are allowed for.

    A search climbs and follows the last response, so a plain correlation would take drift for an effect.
    None if there are too few trials, or if those things alone account for x.
    """
    if len(x) < FEWEST:
        return None
    others = np.column_stack([np.ones(len(x) - 1), np.arange(len(x) - 1), x[:-1], y[:-1]])
    both = np.column_stack([x[1:], y[1:]])
    weights, _, rank, _ = np.linalg.lstsq(others, both)
    left = both - others @ weights
    if (left.std(axis=0) < 1e-9 * np.array([np.ptp(x), np.ptp(y)])).any():
        return None
    r, freedom = np.corrcoef(left.T)[0, 1], len(left) - rank - 1
    return float(2 * t.sf(abs(r) * np.sqrt(freedom / max(1 - r * r, 1e-12)), freedom))
