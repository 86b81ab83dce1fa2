"""The iso-response curve: settings where the model crosses the target."""

from collections.abc import Callable

import numpy as np

from stimloop.models.arrays import Floats, Ints, evenly
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import CANDIDATES, Sampler

LINES, LEVELS = 100, 200  # searched along each parameter


def crossings(region: Region, miss: Callable[[Floats], Floats]) -> Floats:
    """Walk lines along each ordered parameter, and keep the nearer side of each change in sign."""
    rng, found = np.random.default_rng(0), [np.empty((0, len(region.levels)))]
    starts = Sampler(region).cover(CANDIDATES, rng)
    for axis in region.space.axes.values():
        j = axis.columns[0]
        if axis.is_site or axis.spec.electrodes or len(region.levels[j]) < 2:
            continue
        levels = evenly(region.levels[j], LEVELS)
        starts_j = starts.copy()
        starts_j[:, j] = levels[0]
        lines = np.repeat(rng.permutation(np.unique(starts_j, axis=0))[:LINES, None], len(levels), axis=1)
        lines[..., j] = levels
        flat = lines.reshape(-1, lines.shape[-1])
        misses = np.where(region.contains(flat), miss(flat), np.nan).reshape(lines.shape[:2])
        line, place = np.nonzero(misses[:, :-1] * misses[:, 1:] <= 0)
        found.append(lines[line, place + (np.abs(misses[line, place + 1]) < np.abs(misses[line, place]))])
    return np.unique(np.vstack(found), axis=0)


def spread_out(points: Floats, costs: Floats, count: int) -> Ints:
    """Cut the points into `count` even stretches, and pick the least costly of each. They come in order."""
    if not len(points):
        return np.empty(0, np.int64)

    def gaps(point: Floats) -> Floats:
        return np.asarray(np.square(points - point).sum(axis=1))

    distances = [gaps(points[gaps(points.mean(axis=0)).argmax()])]  # first, from one end
    while len(distances) < min(count, len(points)):
        distances.append(gaps(points[np.min(distances, axis=0).argmax()]))
    stretches = np.argmin(distances, axis=0)
    picks = [min(np.flatnonzero(stretches == k), key=costs.__getitem__) for k in np.unique(stretches)]
    return np.asarray(np.array(picks)[distances[0][picks].argsort()])
