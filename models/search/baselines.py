"""Searches that ignore the responses. They recommend by a model all the same, which favours them."""

from itertools import product

import numpy as np

from stimloop.models.arrays import Floats, evenly
from stimloop.models.history import History
from stimloop.models.search.gaussian import GaussianSearch
from stimloop.models.space.region import NothingAllowed, Region
from stimloop.models.space.sampler import Sampler

MAX_GRID_COORDINATES = 8


class RandomSearch(GaussianSearch):
    climbs, initial_trials = False, 0

    def propose(self, history: History, reach: Region, rng: np.random.Generator) -> Floats:
        return self.design(reach, history.settings, rng)

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats:
        sampler = Sampler(region)
        return np.asarray(sampler.fit(sampler.scattered(64, rng), rng)[0])


class GridSearch(RandomSearch):
    """Grids of 2, 3, 5, 9... levels a side, each holding the last, so that it can be ended at any time."""

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats:
        if len(region.levels) > MAX_GRID_COORDINATES:
            raise ValueError(f"a grid over more than {MAX_GRID_COORDINATES} values is too large; use random")
        done = set(map(tuple, tried.tolist()))
        side = 2
        while True:
            rows = [evenly(each, side) for each in region.levels]
            settings = np.array(list(product(*rows)))
            settings = settings[region.contains(settings)]
            if fresh := [each for each in settings if tuple(each.tolist()) not in done]:
                return np.asarray(fresh[0])
            if side >= max(map(len, region.levels)):
                if not len(settings):
                    raise NothingAllowed("no point of the grid is left")
                return np.asarray(settings[len(tried) % len(settings)])  # go round again
            side = 2 * side - 1
