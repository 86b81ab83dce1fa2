"""Scales on which noise may be even."""

import numpy as np
from scipy.special import boxcox

from stimloop.models.arrays import Floats


class Power:
    """Standard scores of a power of the height above the least response. Exponent 0 is the logarithm.

    With a `sign` of -1, it is of the depth below the greatest.
    """

    def __init__(self, scores: Floats, exponent: float, knee: float, sign: int = 1) -> None:
        self._exponent, self._sign, self._origin = exponent, sign, (sign * scores).min() - knee
        heights = sign * scores - self._origin
        powers = boxcox(heights, exponent)
        self._centre, self._unit = powers.mean(), powers.std() or 1.0
        self._top, self._top_slope = powers.max(), heights.max() ** (1 - exponent)
        self.scores: Floats = sign * (powers - self._centre) / self._unit
        self.log_slopes: Floats = (exponent - 1) * np.log(heights) - np.log(self._unit)

    def undo(self, scores: Floats) -> Floats:
        """Above the greatest response it goes on straight, as no trial says that the noise grows further."""
        powers = self._centre + self._sign * self._unit * scores
        if self._exponent == 1:
            return np.asarray(self._sign * (self._origin + 1 + powers))
        inside = np.minimum(powers, self._top)
        if self._exponent:
            heights = np.maximum(1 + self._exponent * inside, 0) ** (1 / self._exponent)
        else:
            heights = np.exp(inside)
        return np.asarray(self._sign * (self._origin + heights + self._top_slope * (powers - inside)))
