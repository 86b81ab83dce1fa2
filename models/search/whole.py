"""A search with a model of its own, which therefore makes the proposal and the recommendation itself."""

from abc import abstractmethod

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.history import Best, History, Point
from stimloop.models.search.default import Default
from stimloop.models.space.region import Region


class WholeSearch(Default):
    """`region` is what the envelope allows; `reach` is that, within the strategy's own limits."""

    @abstractmethod
    def propose(self, history: History, reach: Region, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def best(self, history: History, region: Region, reach: Region) -> Best | None: ...

    def on_target(self, history: History, region: Region, reach: Region, count: int) -> list[Point]:
        return []

    def regrets(self, history: History, region: Region, setting: Floats) -> Floats:
        """Posterior draws of how far the setting falls short of the best one, in the response's units."""
        raise NotImplementedError

    def remember(self, fits: dict[str, list[float]]) -> None:
        """As `Planner.remember`."""

    def prepare(self, history: History, reach: Region) -> list[float]:
        """Do what needs no last response, and return those that are worth working out ahead."""
        return []

    def footholds(self, history: History) -> Floats:
        """The stimuli from which the search may climb. A current that was set at 0 Hz was never felt."""
        return history.stimuli[~self.space.silent(history.stimuli)]
