"""The model of a response that grows with the dose, and what it allows to be tried next.

Responses are measured from their value with no stimulus towards a limit, and compressed so that noise which
grows with the response becomes even. The prior expects strong settings to pass the limit.
"""

import math

import numpy as np

from stimloop.models.arrays import Bools, Floats
from stimloop.models.gp.learning import Prior
from stimloop.models.gp.surrogate import Belief, Pool, Scale, Surrogate
from stimloop.models.history import History
from stimloop.models.space.axes import Axis, Space

KNEE = 0.135  # of the way to the limit; below it the scale is linear, and above it logarithmic
TREND = 2.2  # the prior score at the strongest setting; halfway to the limit scores 1
CAUTION = 1.8  # standard deviations of a single response that must stay within the limit
STEP = 0.24  # of a range: the largest step up, from a trial that had no effect
STEP_ENDS = 0.9  # of the way to the limit: from a trial that went this far, there is no step up
GRADUAL_STEP = 0.5  # what a step in width, rate or duration counts for, against the same one in current
# Recruitment is steep in current and across electrodes, and gradual in width, rate and duration.
STEEP_LENGTH, GRADUAL_LENGTH = 0.4, 2.0  # of a range
SIGNAL, NOISE = 0.8, 0.014  # variances of a score: about the trend, and of one response
# Of lengths, signal, noise and mean. Early trials have no effect, and must not teach that none ever will.
FIRMNESS = (30, 30, 3, 1e3)
LOG_SPAN = 25  # a dose's log scale is offset to start no lower than 1 / this of its top, since 0 has no log


class Compressed(Scale):
    def __init__(self, origin: float, limit: float) -> None:
        self._origin, self._span, self._half = origin, limit - origin, math.asinh(0.5 / KNEE)

    def share(self, values: Floats) -> Floats:
        """How far towards the limit."""
        return (values - self._origin) / self._span

    def score(self, values: Floats) -> Floats:
        return np.round(np.arcsinh(self.share(values) / KNEE) / self._half, 5) + 0.0

    def value(self, scores: Floats) -> Floats:
        return np.asarray(self._origin + self._span * KNEE * np.sinh(scores * self._half))

    def averaged(self, noise: float) -> "Compressed":
        # Noise that is even here is skewed in the response: sinh(x + e) averages exp(var(e) / 2) sinh(x).
        return Compressed(self._origin, self._origin + self._span * math.exp(noise * self._half**2 / 2))

    @property
    def limit_score(self) -> float:
        return math.asinh(1 / KNEE) / self._half


class DoseResponse(Surrogate):
    """Give a `limit`, with the `sign` of the side that is too much; or a `target`, halfway to a limit."""

    def __init__(
        self,
        space: Space,
        origin: float | None,
        *,
        limit: float = 0.0,
        sign: int = 0,
        target: float | None = None,
    ) -> None:
        gradual = [axis.is_dose and not axis.is_amplitude for axis in space.feature_axes()]
        wide = math.sqrt(max(len(axis.columns) for axis in space.axes.values()))
        lengths = wide * np.where(gradual, GRADUAL_LENGTH, STEEP_LENGTH)
        super().__init__(space, Prior("dose", tuple(lengths), SIGNAL, NOISE, FIRMNESS, standardised=False))
        self._origin, self._limit, self._sign, self._target = origin, limit, sign, target

    def points(self, settings: Floats, covariates: Floats) -> Floats:
        features = self.space.features(settings, _logarithmic)
        return np.hstack([features, self.space.covariate_features(covariates)])

    def trend(self, settings: Floats) -> Floats | float:
        doses = self.space.doses
        shares = [_logarithmic(axis, settings[:, axis.columns])[..., 0].mean(axis=1) for axis in doses]
        # The power keeps the trend as steep with any number of dose parameters as with two.
        return np.asarray(TREND * np.prod(shares, axis=0) ** (2 / max(2, len(shares)))) if shares else 0.0

    def scale(self, values: Floats) -> Compressed:
        origin = float(values[0]) if self._origin is None else self._origin  # the first trial is the weakest
        if self._target is not None:
            return Compressed(origin, origin + 2 * ((self._target - origin) or abs(origin) or 1.0))
        return Compressed(self._limit - self._sign * (abs(self._limit - origin) or 1.0), self._limit)

    def within_limit(self, belief: Belief, pool: Pool) -> Bools:
        assert isinstance(belief.scale, Compressed)
        spread = np.sqrt(pool.sd**2 + belief.posterior.hyper.noise)
        return belief.mean(pool) + CAUTION * spread <= belief.scale.limit_score

    def steps(self, belief: Belief) -> Floats:
        """How far above each trial the next may go. It is -inf for one that passed the limit."""
        assert isinstance(belief.scale, Compressed)
        scale = belief.scale
        seen, fitted = (scale.share(scale.value(each)) for each in (belief.scores, belief.fitted()))
        # On the way to a target, a response in the wrong direction calls for caution too.
        shares = np.maximum(np.abs(seen) if self._target is not None else seen, np.maximum(fitted, 0))
        return np.where(seen > 1, -np.inf, STEP * (1 - shares / STEP_ENDS))

    def _to_learn(self, values: Floats, residuals: Floats) -> Floats:
        return residuals


def within_step(space: Space, settings: Floats, history: History, steps: Floats, floor: Floats) -> Bools:
    """Whether each setting is a small enough step up from some trial, or from the weakest of all."""
    others = [axis for axis in space.axes.values() if not axis.is_dose]

    def rise(start: Floats) -> Floats:
        total = np.zeros(len(settings))
        for axis in space.doses:
            # The next level is always within half a step, or a coarse list of values could never be climbed.
            places = axis.levels.searchsorted(start[axis.columns], "right")
            above = axis.levels[np.minimum(places, len(axis.levels) - 1)]
            up = np.maximum(settings[:, axis.columns] - start[axis.columns], 0) / (np.ptp(axis.levels) or 1.0)
            up = np.where(settings[:, axis.columns] <= above, np.minimum(up, STEP / 2), up)
            total += np.linalg.norm(up, axis=1) * (1.0 if axis.is_amplitude else GRADUAL_STEP)
        return total

    reached = rise(floor) <= max(0.0, steps[0] if len(steps) else 0.0)
    barred = np.zeros(len(settings), bool)  # as strong as a trial that passed a limit
    for start, step in zip(history.settings, steps, strict=True):
        away = rise(start)
        for axis in others:  # another electrode may be far more potent, so it is climbed afresh
            gaps = axis.features(settings[:, axis.columns]) - axis.features(start[axis.columns])
            if axis.is_site:
                away[gaps.any(axis=(1, 2))] = np.inf
            else:
                away += np.abs(gaps).sum(axis=(1, 2))
        reached |= away <= step
        if step == -np.inf:
            columns = [j for axis in space.doses for j in axis.columns]
            barred |= np.isfinite(away) & (settings[:, columns] >= start[columns]).all(axis=1) & bool(columns)
    return reached & ~barred


def _logarithmic(axis: Axis, values: Floats) -> Floats:
    """Dose on a log scale from 0 to 1; a range from zero gets a small offset."""
    if not axis.is_dose:
        return axis.features(values)
    low, high = axis.spec.bounds
    offset = max(0.0, high / LOG_SPAN - low)
    logs = np.log((np.maximum(values, low) + offset) / (low + offset))
    return np.asarray(logs / math.log((high + offset) / (low + offset)))[..., None]
