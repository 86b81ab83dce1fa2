"""The OBOES study's validation: repeats at a setting, set against what the model said beforehand."""

import math
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import astuple
from scipy.special import stdtr

from stimloop.models.history import Best, Check, Point

PRIOR_REPEATS = 4  # the weight of the model's own estimate of the noise


def points(best: Best, count: int) -> list[Point]:
    """The recommendation first, and then settings spread along its curve."""
    own = Point(*astuple(best)[: len(Point.__struct_fields__)])
    others = [point for point in best.curve if point.within_reach and point != own]
    if own in best.curve and best.curve.index(own) > len(best.curve) / 2:
        others.reverse()  # so that the picks end far from it
    picks = {round((k + 1) * len(others) / (count - 1)) - 1 for k in range(count - 1)}
    return [own, *(others[pick] for pick in sorted(picks) if pick >= 0)]


def check(point: Point, responses: Sequence[float]) -> Check:
    """The true response has a flat prior, so its posterior is Student's t about the mean of the repeats."""
    count, mean = len(responses), fmean(responses)
    freedom = count - 1 + PRIOR_REPEATS
    variance = (sum((each - mean) ** 2 for each in responses) + PRIOR_REPEATS * point.noise_sd**2) / freedom
    error, band = math.sqrt(variance / count), math.hypot(point.sd, point.noise_sd)
    below, above = stdtr(freedom, [(point.mean + each - mean) / error for each in (-band, band)])
    surprise = 2 * stdtr(freedom, -abs(mean - point.mean) / math.hypot(point.sd, error))
    return Check(point, tuple(responses), float(1 - (above - below)), bool(surprise > 0.05))
