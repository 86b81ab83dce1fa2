"""The default search for a target dose, or under limits on side effects: from the weakest setting up."""

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.gp.dose_response import DoseResponse
from stimloop.models.gp.learning import general_prior
from stimloop.models.gp.surrogate import Surrogate
from stimloop.models.search.gaussian import GaussianSearch
from stimloop.models.search.general import Informed
from stimloop.models.space.axes import Space
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import CANDIDATES, Sampler


class Titration(GaussianSearch):
    initial_trials, bounded, cautious = 1, True, True

    @classmethod
    def suits(cls, space: Space) -> bool:
        return bool(space.problem.side_effects or (space.problem.response.target is not None and space.doses))

    def make_surrogate(self) -> Surrogate:
        if self.target is None:
            # Only this model hears of a warm start. The models of harm, and so the climb, do not.
            return Informed(self.space, general_prior(self.space))
        return DoseResponse(self.space, self.problem.response.baseline, target=self.target)

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats:
        sampler = Sampler(region)
        far = sampler.spread(rng.random((256, len(region.floor))))
        settings = sampler.fit(region.floor + _reaches(256, rng) * (far - region.floor), rng)
        doses = [j for axis in self.space.doses for j in axis.columns]
        heights = ((settings - region.floor) / np.maximum(region.top - region.floor, 1e-12))[:, doses]
        return np.asarray(settings[heights.sum(axis=1).argmin()])

    def wishes(self, sampler: Sampler, tried: Floats, focus: int, rng: np.random.Generator) -> Floats:
        # Around every trial, since a step may start from any; and the floor, for electrodes not yet tried.
        starts = np.vstack([tried, sampler.floor])[rng.integers(len(tried) + 1, size=CANDIDATES)]
        far = sampler.spread(rng.uniform(-0.2, 1.2, starts.shape))
        wishes = starts + _reaches(CANDIDATES, rng) * (far - starts) * (rng.random(starts.shape) < 0.7)
        for axis in self.space.axes.values():
            if axis.is_site:
                j = axis.columns[0]
                wishes[:, j] = np.where(rng.random(CANDIDATES) < 0.3, far[:, j], starts[:, j])
        return np.asarray(wishes)


def _reaches(count: int, rng: np.random.Generator) -> Floats:
    return rng.random((count, 1)) ** 2
