"""Several accounts of a subject who makes choices, each weighed by how well it predicts the answers."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from stimloop.models.arrays import Floats
from stimloop.models.gp.latent import SLIPS, Design
from stimloop.models.gp.propagation import Propagation
from stimloop.models.history import Prediction

UNLIKELY = 0.002  # of the posterior; an account with less is dropped
QUANTILES, HALVINGS = np.array([[0.025], [0.5], [0.975]]), 16
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class Account(NamedTuple):
    odds: float  # before any answer
    scale: float  # multiplies the prior's trend and sd: small for a dull subject, large for a keen one
    passing: Floats  # the covariance, among the answers, of what moved them but is no part of the result
    slips: tuple[float, float] = SLIPS, SLIPS  # the chances of a wrong 1 and a wrong 0


class Mixture:
    def __init__(self, design: Design, answers: Floats, accounts: Iterable[Account], most: int = 40) -> None:
        """It keeps only the `most` likeliest accounts."""
        self._design, kept = design, list[tuple[float, float, tuple[float, float], Propagation]]()
        for each in accounts:
            among = each.scale**2 * design.among + each.passing
            fit = Propagation(each.scale * design.expected, among, answers, each.slips)
            kept.append((np.log(each.odds) + fit.log_evidence, each.scale, each.slips, fit))
            kept.sort(key=lambda row: -row[0])
            kept = [row for row in kept[:most] if row[0] > kept[0][0] + np.log(UNLIKELY)]
        log_odds, scales, slips, self._fits = zip(*kept, strict=True)
        self.weights = softmax(log_odds)
        self.scales = np.array(scales)[:, None]  # these three have a row for each account
        self.wrong_1, self.wrong_0 = np.array(slips).T[..., None]

    def means(self, settings: Floats) -> Floats:
        """The latent values, with a row for each account."""
        return self._means(*self._design.moments(settings)[:2])

    def normals(self, settings: Floats, against: Floats | None = None) -> tuple[Floats, Floats]:
        """The same with their sds; or those of their leads over the mean of some other settings."""
        trend, cross, variance = self._design.moments(settings, against)
        explained = np.array([fit.explained(cross) for fit in self._fits])
        sds = self.scales * np.sqrt(np.maximum(variance - self.scales**2 * explained, 1e-12))
        return self._means(trend, cross), sds

    def prediction(
        self,
        normals: tuple[Floats, Floats],
        value: Callable[[Floats], Floats] = np.asarray,
        latent: Callable[[Floats], Floats] = np.asarray,
    ) -> tuple[Prediction, Floats]:
        """With the medians. `value` turns latent values into the result's unit, and `latent` back again."""
        means, sds = normals
        values, shares = value(means + sds * NODES[:, None, None]), NODE_WEIGHTS / NODE_WEIGHTS.sum()
        mean = np.einsum("n,a,nap->p", shares, self.weights, values)
        sd = np.sqrt(np.einsum("n,a,nap->p", shares, self.weights, np.square(values - mean)))
        under, over = values.min(axis=(0, 1)), values.max(axis=(0, 1))
        for _ in range(HALVINGS):
            middle = (under + over) / 2
            short = self.weights @ ndtr((latent(middle[..., None, :]) - means) / sds) < QUANTILES
            under, over = np.where(short, middle, under), np.where(short, over, middle)
        return Prediction(mean, sd, under[0], over[2], np.ones(len(mean))), (under[1] + over[1]) / 2

    def _means(self, trend: Floats, cross: Floats) -> Floats:
        weights = np.array([fit.weights for fit in self._fits])
        return np.asarray(self.scales * trend + self.scales**2 * (weights @ cross.T))


def wandering(count: int, fewest: int) -> Floats:
    """The covariance of how far something stood from where it is now, at each of so many answers.

    Most is a steady trend, and the rest a random walk. The variance is 1 at the start of a session of
    at least `fewest` answers.
    """
    ages = np.arange(count, 0, -1) / max(count, fewest)
    return np.asarray(0.9 * np.outer(ages, ages) + 0.1 * np.minimum.outer(ages, ages))
