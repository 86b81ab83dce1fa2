"""The iso-response curve: settings where the model crosses the target."""

from collections.abc import Callable

import numpy as np

from stimloop.models.arrays import Floats, Ints, evenly
from stimloop.models.history import History, Prediction
from stimloop.models.measures.base import Measure
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import CANDIDATES, Sampler

LINES, LEVELS = 100, 200  # searched along each parameter
NEAR = 0.2  # of the way from the baseline to the target: the most by which a point of the curve may miss


def iso_response(
    region: Region, history: History, predict: Callable[[Floats], Prediction], count: int
) -> Floats:
    """Up to `count` settings that are expected to meet the target, spread along its curve."""
    space, response = region.space, region.space.problem.response
    assert response.target is not None
    settings = crossings(region, lambda each: predict(each).mean - response.target)
    if response.target == response.baseline:
        # Any model expects no change where it knows nothing, so keep to doses that a trial has reached.
        doses = [j for axis in space.doses for j in axis.columns]
        settings = settings[(settings[:, None, doses] <= history.settings[:, doses]).all(axis=2).any(axis=1)]
    if not len(settings):
        return settings
    expected = predict(settings)
    misses = np.abs(expected.mean - response.target)
    near = misses <= tolerance(response, history)  # coarse steps may pass right over the target
    return settings[near][
        spread_out(space.features(settings[near]), np.hypot(misses, expected.sd)[near], count)
    ]


def tolerance(response: Measure, history: History) -> float:
    """How far from the target a setting's mean may be, and still be said to meet it."""
    if response.baseline is None or response.target is None or response.baseline == response.target:
        return NEAR * float(np.ptp(history.responses)) / 2
    return NEAR * abs(response.target - response.baseline)


def on_scale(expected: Prediction, response: Measure) -> Prediction:
    """A mean cannot lie outside the scale of the responses, and so neither can its interval."""
    least = -np.inf if response.low is None else response.low
    most = np.inf if response.high is None else response.high
    mean, low, high = np.clip([expected.mean, expected.low, expected.high], least, most)
    return expected._replace(mean=mean, sd=np.minimum(expected.sd, (most - least) / 2), low=low, high=high)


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
