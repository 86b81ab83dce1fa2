"""The GP posterior for fixed hyperparameters, split at the answer.

Everything that depends only on *where* trials were made is built first. What depends on their responses is
then two triangular solves and one matrix-vector product. Responses are standardised; points are features.
Any columns of a point beyond those with a length scale enter linearly, with standard normal weights.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist

from stimloop.models.arrays import Floats, compiled

WAVES = 512  # random Fourier features in one prior draw


class Hyper(NamedTuple):
    lengths: Floats  # one for each feature
    signal: float  # variance
    noise: float  # variance
    mean: float
    smooth: bool = False  # the squared exponential, in place of Matérn 5/2


def covariance(a: Floats, b: Floats, hyper: Hyper) -> Floats:
    count = len(hyper.lengths)
    result = _stationary(a[:, :count], b[:, :count], hyper)
    if a.shape[1] > count:
        result += a[:, count:] @ b[:, count:].T
    return result


def _stationary(a: Floats, b: Floats, hyper: Hyper) -> Floats:
    """Matérn 5/2: signal × (1 + r + r²/3) exp(-r), where r is √5 × the scaled distance."""
    if hyper.smooth:
        squares = cdist(a / hyper.lengths, b / hyper.lengths, "sqeuclidean")
        return np.asarray(hyper.signal * np.exp(-squares / 2))
    a, b = a * (math.sqrt(5) / hyper.lengths), b * (math.sqrt(5) / hyper.lengths)
    products = a @ b.T
    _matern(products, np.einsum("ij,ij->i", a, a), np.einsum("ij,ij->i", b, b), hyper.signal)
    return products


@compiled(fastmath=True)
def _matern(products: Floats, a_squared: Floats, b_squared: Floats, signal: float) -> None:
    for i in range(products.shape[0]):
        for j in range(products.shape[1]):
            r = math.sqrt(min(max(a_squared[i] + b_squared[j] - 2 * products[i, j], 0.0), 2500.0))
            # exp(-r) as a series for exp(-r / 256), squared 8 times: unlike a libm call, this vectorises.
            x, decay = r * (-1 / 256), 1.0
            for order in range(9, 0, -1):
                decay = 1 + decay * x * (1 / order)
            for _ in range(8):
                decay *= decay
            products[i, j] = signal * (1 + r + r * r * (1 / 3)) * decay


class Posterior:
    def __init__(self, points: Floats, hyper: Hyper) -> None:
        self.points, self.hyper = points, hyper
        noisy = covariance(points, points, hyper)
        noisy[np.diag_indices_from(noisy)] += hyper.noise
        self._factor = cholesky(noisy.T, lower=True, overwrite_a=True, check_finite=False)
        self.log_spread = float(np.log(self._factor.diagonal()).mean())  # of a trial, given those before it

    def weights(self, responses: Floats) -> Floats:
        return np.asarray(cho_solve((self._factor, True), responses - self.hyper.mean, check_finite=False))

    def fitted(self, responses: Floats) -> Floats:
        """The posterior mean at the trials themselves."""
        return responses - self.hyper.noise * self.weights(responses)

    def surprises(self, responses: Floats) -> Floats:
        """Each trial's residual, given those before it, in standard deviations."""
        return np.asarray(solve_triangular(self._factor, responses - self.hyper.mean, lower=True))

    def among(self, points: Floats, cross: Floats) -> Floats:
        """The posterior covariance of the noiseless response, with a little added to keep it definite."""
        explained = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        prior = covariance(points, points, self.hyper) + 1e-6 * self.hyper.signal * np.eye(len(points))
        return np.asarray(prior - explained.T @ explained)

    def sd(self, cross: Floats, linear: Floats | float = 0.0) -> Floats:
        """The posterior sd of the noiseless response, from covariances with the trials (one row a point).

        `linear` is the prior variance that each point's linear columns add.
        """
        explained = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        variance = self.hyper.signal + linear - np.square(explained).sum(axis=0)
        return np.asarray(np.sqrt(np.maximum(variance, 0.0)))


class Path:
    """One function drawn from the posterior, at fixed candidates, for responses that are yet to come.

    By Matheron's rule it is a prior draw, plus the posterior mean of what that draw gets wrong at the trials.
    """

    def __init__(self, posterior: Posterior, candidates: Floats, rng: np.random.Generator) -> None:
        self._posterior, hyper = posterior, posterior.hyper
        self._cross = covariance(candidates, posterior.points, hyper)
        features, linear = np.hsplit(np.vstack([posterior.points, candidates]), [len(hyper.lengths)])
        prior = _prior_draw(features, hyper, rng) + linear @ rng.normal(size=linear.shape[1])
        at_trials, self._prior = np.split(prior, [len(posterior.points)])
        self._at_trials = at_trials + rng.normal(0, math.sqrt(hyper.noise), len(at_trials))

    def values(self, responses: Floats) -> Floats:
        update = self._cross @ self._posterior.weights(responses - self._at_trials)
        return np.asarray(self._posterior.hyper.mean + self._prior + update)


def _prior_draw(points: Floats, hyper: Hyper, rng: np.random.Generator) -> Floats:
    # The spectrum of Matérn 5/2 is Student's t with 5 degrees of freedom.
    frequencies = rng.normal(size=(points.shape[1], WAVES))
    frequencies /= 1.0 if hyper.smooth else np.sqrt(rng.chisquare(5, WAVES) / 5)
    phases = rng.uniform(0, 2 * np.pi, WAVES)
    amplitudes = rng.normal(0, math.sqrt(2 * hyper.signal / WAVES), WAVES)
    # Single precision is ample for a random draw, and its cosine is several times faster.
    angles = (points / hyper.lengths).astype(np.float32) @ frequencies.astype(np.float32)
    angles += phases.astype(np.float32)
    return np.asarray(np.cos(angles, out=angles) @ amplitudes.astype(np.float32), dtype=float)
