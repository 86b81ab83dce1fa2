"""What a search by choices decides. It starts low and draws its candidates as the default search does."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.gp.latent import LatentPrior
from stimloop.models.search.base import CANDIDATES, scattered
from stimloop.models.search.whole import WholeSearch
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import Sampler


class ChoiceSearch(WholeSearch):
    @abstractmethod
    def make_prior(self) -> LatentPrior: ...

    @cached_property
    def prior(self) -> LatentPrior:
        return self.make_prior()

    def stimuli(self, reach: Region, ranked: Floats, rng: np.random.Generator) -> Floats:
        """Distinct candidates. In a large space: the first allowed ones of `ranked`, and more nearby."""
        sampler = Sampler(reach)
        if sampler.size <= CANDIDATES:
            return self.space.distinct(sampler.everything())
        kept = ranked[reach.contains(ranked)][:8]
        wishes = self._wishes(sampler, kept, 0, rng) if len(kept) else scattered(sampler, CANDIDATES, rng)
        # Fitted too, since a trial from elsewhere may lie between the device's steps.
        return self.space.distinct(sampler.fit(np.vstack([kept, wishes]), rng))
