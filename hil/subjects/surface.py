"""A fitted GP's mean: a number, or a whole trace, for any setting. It needs no torch."""

import numpy as np
from msgspec import Struct

from stimloop.models.arrays import Floats
from stimloop.models.gp.posterior import Hyper, covariance


class Surface(Struct, frozen=True):
    """Plain data, so that it can be handed to the emulator's process."""

    points: list[list[float]]
    lengths: list[float]
    signal: float
    centre: list[float]  # one for each time, or just one
    weights: list[list[float]]  # one row for each point
    times_s: list[float]  # none, for a number


class Mean:
    def __init__(self, surface: Surface) -> None:
        self._hyper = Hyper(np.array(surface.lengths), surface.signal, 0.0, 0.0)
        self._points, self._weights = np.array(surface.points), np.array(surface.weights)
        self._centre, self.times_s = np.array(surface.centre), np.array(surface.times_s)

    def __call__(self, points: Floats) -> Floats:
        return np.asarray(self._centre + covariance(points, self._points, self._hyper) @ self._weights)
