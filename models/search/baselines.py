"""Searches that ignore the responses. They recommend by a model all the same, which favours them."""

from itertools import count, product

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.problem import Limit
from stimloop.models.search.base import scattered
from stimloop.models.search.default import Default
from stimloop.models.space.region import NothingAllowed, Region
from stimloop.models.space.sampler import Sampler

MAX_GRID_COORDINATES = 8


class RandomSearch(Default):
    def limits(self, region: Region, tried: Floats) -> list[Limit]:
        return []

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats | None:
        sampler = Sampler(region)
        return np.asarray(sampler.fit(scattered(sampler, 64, rng), rng)[0])


class GridSearch(RandomSearch):
    """Grids of 2, 3, 5, 9... levels a side, each holding the last, so that it can be ended at any time."""

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats | None:
        if len(region.levels) > MAX_GRID_COORDINATES:
            raise ValueError(f"a grid over more than {MAX_GRID_COORDINATES} values is too large; use random")
        done = set(map(tuple, tried.tolist()))
        for side in (2**power + 1 for power in count()):
            rows = [
                np.unique(each[np.linspace(0, len(each) - 1, side).round().astype(int)])
                for each in region.levels
            ]
            settings = np.array(list(product(*rows)))
            settings = settings[region.contains(settings)]
            if fresh := [each for each in settings if tuple(each.tolist()) not in done]:
                return np.asarray(fresh[0])
            if side >= max(map(len, region.levels)):
                if not len(settings):
                    raise NothingAllowed("no point of the grid is left")
                return np.asarray(settings[len(tried) % len(settings)])  # go round again
        return None
