"""What a study's own model expects of any setting, after any number of its trials."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from stimloop.models.arrays import Floats
from stimloop.models.gp.latent import SLIPS, Latent
from stimloop.models.gp.surrogate import Z95
from stimloop.models.history import History, Point
from stimloop.models.planner import Planner
from stimloop.models.recommend import points_at
from stimloop.models.search.duels import Duels
from stimloop.models.search.threshold import Threshold


class Band(NamedTuple):
    mean: Floats
    low: Floats
    high: Floats


def points(planner: Planner, history: History, settings: Floats) -> list[Point]:
    """For a response that is a number."""
    belief = planner.surrogate.belief(history, history.responses)
    return points_at(belief, settings, np.ones(len(settings), bool))


def band(planner: Planner, history: History, settings: Floats) -> Band:
    """Of the response; of the chance of a yes; or of the lead over the average stimulus presented."""
    problem, sds = planner.problem, np.array([[0], [-Z95], [Z95]])
    if problem.response.paired:
        own = planner.strategy
        latent = Latent((own if isinstance(own, Duels) else Duels(problem, planner.space, 0)).prior, history)
        lead = latent.mean(settings) - latent.mean(latent.tried).mean()
        return Band(*(lead + sds * latent.sd(settings, latent.tried)))
    if problem.response.kind == "detection":
        latent = Latent(Threshold(problem, planner.space, 0).prior, history)
        return Band(*(SLIPS + (1 - 2 * SLIPS) * ndtr(latent.mean(settings) + sds * latent.sd(settings))))
    return Band(
        *np.array([(each.mean, each.low, each.high) for each in points(planner, history, settings)]).T
    )


def averaged(history: History) -> History:
    """One trial for each setting, at the place of its first, with the mean of its repeats."""
    _, firsts, which, counts = np.unique(
        history.settings, axis=0, return_index=True, return_inverse=True, return_counts=True
    )

    def means(values: Floats) -> Floats:
        sums = np.zeros((len(counts), *values.shape[1:]))
        np.add.at(sums, which.ravel(), values)
        return np.asarray((sums.T / counts).T[firsts.argsort()])

    kept = np.sort(firsts)
    return history._replace(
        settings=history.settings[kept],
        responses=means(history.responses),
        side_effects=means(history.side_effects),
        covariates=means(history.covariates),
        times_s=history.times_s[kept],
    )
