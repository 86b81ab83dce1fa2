"""What comparing two stimuli is worth, from the posterior mean and covariance of all the candidates."""

import numpy as np
from scipy.special import ndtr

from stimloop.models.arrays import Floats, Ints
from stimloop.models.gp.laplace import density


def expected_gain(lead: Floats, sd: Floats) -> Floats:
    """The mean of max(x, 0) for a normal x."""
    z = lead / np.maximum(sd, 1e-9)
    return np.asarray(lead * ndtr(z) + sd * density(z))


def best_options(mean: Floats, covariance: Floats, count: int) -> Ints:
    """The pairs whose better stimulus has the highest expected utility (EUBO), best first."""
    a, b = np.triu_indices(len(mean), 1)
    values = mean[b] + expected_gain(mean[a] - mean[b], np.sqrt(_gap_variance(covariance, a, b)))
    top = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    top = top[np.argsort(-values[top], kind="stable")]
    return np.column_stack([a[top], b[top]])


def knowledge_gradient(mean: Floats, covariance: Floats, pairs: Ints) -> Floats:
    """How much one noisy answer to each pair is expected to raise the highest posterior mean."""
    a, b = pairs.T
    sd = np.sqrt(_gap_variance(covariance, a, b) + 1)[:, None]
    z = (mean[a] - mean[b])[:, None] / sd
    # Each answer's chance times the mean after it. The two shifts cancel on average.
    shift, first = (covariance[a] - covariance[b]) * (density(z) / sd), ndtr(z) * mean
    return np.asarray((first + shift).max(axis=1) + (mean - first - shift).max(axis=1) - mean.max())


def _gap_variance(covariance: Floats, a: Ints, b: Ints) -> Floats:
    own = covariance.diagonal()
    return np.asarray(np.maximum(own[a] + own[b] - 2 * covariance[a, b], 0))
