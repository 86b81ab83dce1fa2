"""What the model of an array has learned, and where its chain stands. It is stored as a list of numbers."""

from typing import NamedTuple

import numpy as np

from stimloop.models.arrays import Floats, Ints
from stimloop.models.search.array.shapes import SHARES

# Of a rating from 0 to 7: a slope, an arch, the general kernel, drift, and noise.
VARIANCES = np.array([0.02, 0.015, 0.4, 0.02, 0.6])
SLOPE, ARCH, GENERAL, DRIFT, NOISE = range(5)
GAIN_SD, PAIRS, FATIGUE = 1.0, 2.0, 0.0
USUAL_COUNT = 40  # a larger array is expected to have no more working electrodes than this one


class State(NamedTuple):
    variances: Floats
    shares: Floats  # of each shape, and last of idle electrodes
    gain_sd: float
    expected_pairs: float
    fatigue: float  # the share of its effect that an electrode loses in constant use
    members: Ints  # a row for each working atom: an electrode, and then a shape or -1 - its partner
    gains: Floats

    @classmethod
    def first(cls, count: int) -> "State":
        working = SHARES[:-1] * min(1, USUAL_COUNT / count)
        shares = np.append(working, 1 - working.sum())
        return cls(
            VARIANCES, shares, GAIN_SD, min(PAIRS, count / 20), FATIGUE, np.empty((0, 2), int), np.empty(0)
        )

    def stored(self) -> list[float]:
        return [*np.hstack([*self[:5], np.column_stack([self.members, self.gains]).ravel()]).tolist()]

    @classmethod
    def of(cls, stored: list[float]) -> "State":
        variances, shares, scalars, rest = np.split(
            np.array(stored), np.cumsum([len(VARIANCES), len(SHARES), 3])
        )
        (gain_sd, pairs, fatigue), atoms = scalars.tolist(), rest.reshape(-1, 3)
        return cls(variances, shares, gain_sd, pairs, fatigue, atoms[:, :2].astype(int), atoms[:, 2])
