"""What a search strategy decides. The planner does the rest, the same way for each."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.gp.learning import general_prior
from stimloop.models.gp.surrogate import Surrogate
from stimloop.models.problem import Limit, Problem
from stimloop.models.space.axes import Space
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import Sampler

CANDIDATES = 5000
TARGET_FACTOR, OPTIMUM_FACTOR = 2.0, 4.0  # of a confidence bound, as in the OBOES study

Focus = TypeVar("Focus", bound=Hashable)


class Strategy(ABC, Generic[Focus]):
    """A *merit* is a standardised response turned so that more is better."""

    bounded = False  # whether it chooses by a confidence bound
    cautious = False  # whether side effects, and a bound on each step, hold it back

    def __init__(self, problem: Problem, space: Space, seed: int) -> None:
        self.problem, self.space, self.seed = problem, space, seed

    def surrogate(self) -> Surrogate:
        return Surrogate(self.space, general_prior(self.space))

    def confidence(self, trials: int) -> float | None:
        """The factor of a confidence bound; None for Thompson sampling."""
        usual = OPTIMUM_FACTOR if self.problem.response.target is None else TARGET_FACTOR
        return self.problem.confidence_factor or (usual if self.bounded else None)

    def limits(self, region: Region, tried: Floats) -> list[Limit]:
        """Limits that the strategy sets itself."""
        return []

    def finished(self, merits: Floats) -> str | None:
        """Why the search is over, if it is."""
        return None

    @abstractmethod
    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats | None:
        """The next setting, while it needs no model."""

    @abstractmethod
    def focus(self, observed: Floats, fitted: Floats, allowed: Floats) -> Focus:
        """All that the candidates take from the responses. They are drawn again only if it changes.

        The first two are each trial's merit; `allowed` is 0 for a trial inside the region, else -inf.
        """

    @abstractmethod
    def candidates(
        self, region: Region, tried: Floats, focus: Focus, lengths: Floats, rng: np.random.Generator
    ) -> Floats:
        """The settings among which the acquisition chooses."""


def scattered(sampler: Sampler, count: int, rng: np.random.Generator) -> Floats:
    """Random wishes. As in the BOPhos baseline, the number of electrodes in use is uniform."""
    wishes = sampler.spread(rng.random((count, len(sampler.levels))))
    for axis in sampler.region.space.axes.values():
        if axis.spec.electrodes:
            # A uniform threshold on uniform marks leaves each count equally likely.
            marks = rng.random((count, len(axis.columns)))
            wishes[:, axis.columns.start : axis.columns.stop] *= (
                marks <= marks[np.arange(count), rng.integers(len(axis.columns), size=count), None]
            )
    return wishes
