"""The BOPhos study's comparison of two sets of ratings, by quadrature in place of sampling.

A rating is a latent normal, truncated to the scale and rounded. Any scale is first stretched to 0 to 7, so
that the paper's priors hold: mu is normal with mean 3 and variance 2, and log sigma is standard normal.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

from stimloop.models.arrays import Floats, Ints

TOP, PRIOR_MEAN, PRIOR_VARIANCE = 7.0, 3.0, 2.0
BOX = (-25.0, 32.0), (-7.0, 7.0)  # of mu and log sigma
SIDES = (101, 41), (101, 41), (301, 81)  # of each grid in turn; each spans what mattered in the one before
NEGLIGIBLE = 18.0  # below the largest log density


class Ordinal(NamedTuple):
    """`mu`, `sigma` and `mus` are in steps above the lowest rating."""

    log_evidence: float
    mu: float
    sigma: float
    chances: Floats
    mus: Floats
    weights: Floats  # the posterior mass at each of `mus`


class Effect(NamedTuple):
    mean: float
    sd: float
    low: float
    high: float
    values: list[float]
    density: list[float]


def fit(counts: Floats | Ints) -> Ordinal:
    """From the count of each rating, lowest first."""
    step, box = TOP / (len(counts) - 1), BOX
    cuts = np.clip((np.arange(len(counts) + 1) - 0.5) * step, 0, TOP)
    for sides in SIDES:
        mus, logs = (np.linspace(low, high, side) for (low, high), side in zip(box, sides, strict=True))
        mu, log_sigma = np.meshgrid(mus, logs, indexing="ij")
        density = _log_chances(cuts, mu, np.exp(log_sigma)) @ counts
        density += norm.logpdf(mu, PRIOR_MEAN, PRIOR_VARIANCE**0.5) + norm.logpdf(log_sigma)
        rows, columns = np.nonzero(density > density.max() - NEGLIGIBLE)
        box = _around(mus, rows), _around(logs, columns)
    total = logsumexp(density)
    mass = np.exp(density - total)
    mean, sigma = (mass * mu).sum(), (mass * np.exp(log_sigma)).sum()
    evidence = float(total + np.log((mus[1] - mus[0]) * (logs[1] - logs[0])))
    chances = np.exp(_log_chances(cuts, mean, sigma))
    return Ordinal(evidence, float(mean / step), float(sigma / step), chances, mus / step, mass.sum(axis=1))


def effect(first: Ordinal, second: Ordinal) -> Effect:
    """The posterior of the first mu less the second."""
    gaps = np.subtract.outer(first.mus, second.mus).ravel()
    mass = np.outer(first.weights, second.weights).ravel()
    mean = float(mass @ gaps)
    least, low, high, most = np.quantile(
        gaps, [1e-4, 0.025, 0.975, 1 - 1e-4], weights=mass, method="inverted_cdf"
    ).tolist()
    values = np.linspace(least, most, 101)
    heights = np.interp(values[:, None] + second.mus, first.mus, first.weights, 0, 0)
    density = heights @ second.weights / (first.mus[1] - first.mus[0])
    return Effect(mean, float(mass @ (gaps - mean) ** 2) ** 0.5, low, high, values.tolist(), density.tolist())


def _around(grid: Floats, kept: Ints) -> tuple[float, float]:
    return grid[max(kept.min() - 2, 0)], grid[min(kept.max() + 2, len(grid) - 1)]


def _log_chances(cuts: Floats, mu: Floats, sigma: Floats) -> Floats:
    z = (cuts - mu[..., None]) / sigma[..., None]
    # Mirrored into the lower tail, where a difference of probabilities keeps its digits.
    starts, ends = z[..., :-1], z[..., 1:]
    upper, lower = log_ndtr(np.where(starts > 0, [-starts, -ends], [ends, starts]))
    masses = upper + np.log(-np.expm1(lower - upper))
    return np.asarray(masses - logsumexp(masses, axis=-1, keepdims=True))
