"""The method of the BOPhos study: TuRBO with Thompson sampling."""

import numpy as np
from scipy.stats import qmc

from stimloop.models.arrays import Floats
from stimloop.models.gp.averaged import Averaged
from stimloop.models.gp.learning import general_prior
from stimloop.models.gp.surrogate import Surrogate
from stimloop.models.history import History
from stimloop.models.problem import Envelope
from stimloop.models.search.gaussian import GaussianSearch
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import CANDIDATES, Sampler

INITIAL_POINTS = 12
START_LENGTH, MAX_LENGTH, STOP_LENGTH = 0.8, 1.6, 0.045
SUCCESS_TOLERANCE, FAILURE_TOLERANCE = 3, 40
PERTURBED = 20  # coordinates moved in a candidate, on average; assumed from TuRBO

Trust = tuple[int, float]  # the trial at a trust region's centre, and its side


def trust_length(merits: Floats) -> float:
    """The trust region's side, as a share of each range, after these trials."""
    length, successes, failures = START_LENGTH, 0, 0
    for improved in (merits[1:] > np.maximum.accumulate(merits)[:-1])[INITIAL_POINTS - 1 :].tolist():
        successes, failures = (successes + 1, 0) if improved else (0, failures + 1)
        if successes == SUCCESS_TOLERANCE:
            length, successes = min(2 * length, MAX_LENGTH), 0
        elif failures == FAILURE_TOLERANCE:
            length, failures = length / 2, 0
    return length


class Bophos(GaussianSearch):
    climbs, initial_trials = False, INITIAL_POINTS

    def make_surrogate(self) -> Surrogate:
        prior = general_prior(self.space)._replace(name="bophos", firmness=(0, 0, 0, 0))
        return Averaged(self.space, prior._replace(every_trial=True, longest=4))

    def finished(self, history: History, envelope: Envelope) -> str | None:
        scale = self.surrogate.scale(history.responses)
        shrunk = trust_length(self.merit(scale, scale.score(history.responses))) < STOP_LENGTH
        own = f"the trust region shrank below {STOP_LENGTH}" if shrunk else None
        return super().finished(history, envelope) or own

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats:
        sampler = Sampler(region)
        units = qmc.Sobol(tried.shape[1], rng=self.seed).random_base2(4)[len(tried) :]
        return np.asarray(sampler.fit(_as_if_rejected(sampler, units, rng), rng)[0])

    def focus(self, observed: Floats, fitted: Floats, barred: Floats) -> Trust:
        return int(np.argmax(observed + barred)), trust_length(observed)

    def candidates(
        self, region: Region, tried: Floats, focus: Trust, lengths: Floats, rng: np.random.Generator
    ) -> Floats:
        centre = Sampler(region).project(tried[focus[0], None], rng)[0]
        # TuRBO stretches the box along long length scales, at constant volume.
        reaches = iter(focus[1] / 2 * lengths / np.exp(np.log(lengths).mean()))
        near = []
        for axis, levels, value in zip(self.space.axis_of, region.levels, centre, strict=True):
            gaps = np.abs(axis.features(levels) - axis.features(value))
            within = (gaps <= [next(reaches) for _ in gaps.T]).all(axis=1)
            near.append(levels if axis.is_unordered else levels[within])
        sampler = Sampler(region, near)
        wishes = _as_if_rejected(sampler, rng.random((CANDIDATES, len(centre))), rng)
        return sampler.fit(np.where(rng.random(wishes.shape) < PERTURBED / len(centre), wishes, centre), rng)


def _as_if_rejected(sampler: Sampler, units: Floats, rng: np.random.Generator) -> Floats:
    """Wishes like those that would survive the paper's rejection sampling: many low and a few high.

    Shrinking uniform wishes instead would flatten each one, and handicap the method.
    """
    affordable = sampler.project(np.tile(sampler.top, (64, 1)), rng).mean(axis=0) - sampler.floor
    ratio = (sampler.top - sampler.floor) / np.where(affordable > 0, affordable, np.inf)
    return sampler.spread(units ** np.maximum(1, ratio - 1))  # the mean of u^p is 1 / (1 + p)
