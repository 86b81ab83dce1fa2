"""Laplace inference for a probit GP, with one latent value for each answer.

That value is in units of the answer's noise: the first stimulus's lead over the second, or one stimulus's
height above threshold. An answer is 1 for a positive value, 0 for a negative one, and 0.5 for a tie.
"""

import math

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import log_ndtr, ndtr, xlogy

from stimloop.models.arrays import Floats

MAX_STEPS = 60
TOLERANCE = 1e-4
SIGNS = np.array([[1.0], [-1.0]])


def density(z: Floats) -> Floats:
    return np.asarray(np.exp(-z * z / 2) / math.sqrt(2 * math.pi))


class Laplace:
    def __init__(self, mean: Floats, covariance: Floats, answers: Floats, slips: float) -> None:
        """`mean` and `covariance` are the prior's. `slips` is the chance of pressing the wrong button."""
        shares = np.stack([answers, 1 - answers])  # a tie is half of each answer
        self.weights, latent = np.zeros(len(answers)), mean
        for _ in range(MAX_STEPS):
            slope, curvature = _derivatives(latent, shares, slips)
            self._root = np.sqrt(curvature)
            scaled = covariance * self._root * self._root[:, None]
            scaled[np.diag_indices_from(scaled)] += 1  # so it factors however often a pair is repeated
            self._factor = cholesky(scaled.T, lower=True, overwrite_a=True, check_finite=False)
            pull = curvature * (latent - mean) + slope
            self.weights = pull - self._root * cho_solve(
                (self._factor, True), self._root * (covariance @ pull), check_finite=False
            )
            last, latent = latent, mean + covariance @ self.weights
            if np.abs(latent - last).max(initial=0) < TOLERANCE:
                break
        chances = slips + (1 - 2 * slips) * ndtr(SIGNS * latent)
        fit = xlogy(shares, chances).sum() - self.weights @ (latent - mean) / 2
        self.log_evidence = float(fit - np.log(self._factor.diagonal()).sum())

    def explained(self, cross: Floats) -> Floats:
        """E, such that the posterior covariance is the prior's less E Eᵀ. `cross` has one row a point."""
        scaled = (cross * self._root).T
        return np.asarray(solve_triangular(self._factor, scaled, lower=True, check_finite=False).T)


def _derivatives(latent: Floats, shares: Floats, slips: float) -> tuple[Floats, Floats]:
    """The log likelihood's slope, and a curvature that stays positive, which slips would not leave it."""
    z = SIGNS * latent
    log_chance = log_ndtr(z)
    ratio = np.exp(-z * z / 2 - log_chance) / math.sqrt(2 * math.pi)
    if slips:  # an answer counts as far as it was meant
        meant = (1 - 2 * slips) * np.exp(log_chance)
        shares = shares * meant / (meant + slips)
    return (shares * SIGNS * ratio).sum(axis=0), (shares * ratio * (ratio + z)).sum(axis=0)
