"""The method of the tACS study, which is Brochu's."""

from functools import cached_property

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.gp.latent import Latent, LatentPrior, kernel
from stimloop.models.search.duels import Duels
from stimloop.models.search.pair_values import expected_gain


class Brochu(Duels):
    """The best so far against the largest expected improvement, with fixed length scales."""

    climbs = False

    @cached_property
    def prior(self) -> LatentPrior:
        return LatentPrior(self.space, kernel(self.space, 10.0, strength=0.5, circle=1.2, other=0.14))

    def pair(self, latent: Latent, stimuli: Floats) -> Floats:
        mean = latent.mean(stimuli)
        known = set(map(bytes, self.space.canonical(latent.tried)))
        tried = np.array([bytes(each) in known for each in self.space.canonical(stimuli)])
        if not len(latent.tried):  # every stimulus is as uncertain as any other, so: the two quartiles
            points = self.space.features(stimuli)
            quartiles = np.quantile(points, [0.25, 0.75], 0)
            low, high = (np.square(points - each).sum(axis=1) for each in quartiles)
            high[low.argmin()] = np.inf
            return stimuli[[low.argmin(), high.argmin()]]
        first = np.where(tried | ~tried.any(), mean, -np.inf).argmax()
        gains = expected_gain(mean - mean[first], latent.sd(stimuli))
        gains[first] = -np.inf
        return stimuli[[first, gains.argmax()]]
