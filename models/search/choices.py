"""What the searches by choices share: where they climb from, and their candidates."""

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.history import History
from stimloop.models.search.base import Search
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import CANDIDATES, Sampler


class ChoiceSearch(Search):
    def footholds(self, history: History) -> Floats:
        """A current that was set at 0 Hz was never felt."""
        return history.stimuli[~self.space.silent(history.stimuli)]

    def stimuli(self, reach: Region, ranked: Floats, rng: np.random.Generator) -> Floats:
        """Distinct candidates. In a large space: the first allowed ones of `ranked`, and more nearby."""
        sampler = Sampler(reach)
        if sampler.size <= CANDIDATES:
            return self.space.distinct(sampler.everything())
        kept = ranked[reach.contains(ranked)][:8]
        wishes = sampler.around(kept[0], rng) if len(kept) else sampler.scattered(CANDIDATES, rng)
        # Fitted too, since a trial from elsewhere may lie between the device's steps.
        return self.space.distinct(sampler.fit(np.vstack([kept, wishes]), rng))
