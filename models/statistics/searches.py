"""The OBOES study's comparison: the error of the best setting so far, on a surface that is taken as true."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.search.baselines import GridSearch
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import CANDIDATES, Sampler


class Errors(NamedTuple):
    own: Floats
    grid: Floats
    random: Floats
    unit: float  # the size of the target or of the optimum


def errors(region: Region, tried: Floats, truth: Callable[[Floats], Floats]) -> Errors:
    problem, rng, grid = region.space.problem, np.random.default_rng(0), tried[:0]
    search = GridSearch(region.space, 0)
    for _ in tried:
        grid = np.vstack([grid, search.design(region, grid, rng)])
    sampler = Sampler(region)
    evenly = sampler.spread(rng.random((CANDIDATES, tried.shape[1])))
    anywhere = sampler.everything() if sampler.size <= CANDIDATES else sampler.fit(evenly, rng)
    values, goal = truth(np.vstack([tried, grid, anywhere])), problem.response.target
    if goal is None:
        goal = float(values.max() if problem.response.goal == "maximize" else values.min())
    own, gridded, pool = np.split(np.abs(values - goal), [len(tried), 2 * len(tried)])
    least = np.minimum.accumulate
    return Errors(least(own), least(gridded), expected_least(pool, len(tried)), abs(goal) or 1.0)


def expected_least(values: Floats, most_draws: int) -> Floats:
    """The exact mean of the least of 1, 2, ... draws with replacement."""
    none_below = np.linspace(1, 0, len(values) + 1) ** np.arange(1, most_draws + 1)[:, None]
    return np.asarray(-np.diff(none_below) @ np.sort(values))
