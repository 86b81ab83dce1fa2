"""The fast path against GPyTorch, which defines the model."""

import gpytorch
import numpy as np
import pytest
import torch

from stimloop.models.gp.gpytorch_model import Model
from stimloop.models.gp.learning import Learner, general_prior
from stimloop.models.gp.posterior import Hyper, Path, Posterior, covariance
from stimloop.models.gp.surrogate import Pool
from stimloop.models.measures.base import Measure
from stimloop.models.problem import Parameter, Problem
from stimloop.models.space.axes import Space


def case(trials, dimensions, noise, smooth=False, linear=0):
    rng = np.random.default_rng(trials)
    points, responses = rng.random((trials, dimensions + linear)), rng.normal(size=trials)
    hyper = Hyper(rng.uniform(0.1, 0.5, dimensions) * dimensions**0.5, 1.7, noise, 0.3, smooth)
    candidates = np.vstack([rng.random((20, dimensions + linear)), points[:3]])
    model = Model(points, responses, smooth, linear)
    model.assign(np.append(np.log([*hyper.lengths, hyper.signal, hyper.noise]), hyper.mean))
    with torch.no_grad(), gpytorch.settings.fast_computations(False, False, False):
        exact = model.eval()(torch.tensor(candidates))
        return (
            Posterior(points, hyper),
            responses,
            candidates,
            exact.mean.numpy(),
            exact.covariance_matrix.numpy(),
        )


@pytest.mark.parametrize(("trials", "dimensions", "noise"), [(3, 1, 0.1), (60, 3, 1e-4), (230, 40, 0.2)])
@pytest.mark.parametrize(("smooth", "linear"), [(False, 0), (True, 0), (False, 2)])
def test_mean_and_sd_equal_gpytorch(trials, dimensions, noise, smooth, linear):
    posterior, responses, candidates, mean, spread = case(trials, dimensions, noise, smooth, linear)
    cross = covariance(candidates, posterior.points, posterior.hyper)
    assert posterior.hyper.mean + cross @ posterior.weights(responses) == pytest.approx(mean, abs=1e-7)
    assert posterior.fitted(responses)[:3] == pytest.approx(mean[-3:], abs=1e-7)
    sd = Pool(candidates, candidates, 0.0, posterior).sd
    assert sd == pytest.approx(np.sqrt(np.diag(spread)), abs=1e-7)


@pytest.mark.parametrize(("trials", "dimensions", "linear"), [(8, 2, 2), (50, 40, 0)])
def test_paths_have_the_mean_and_covariance_of_gpytorch(trials, dimensions, linear):
    posterior, responses, candidates, mean, spread = case(trials, dimensions, 0.2, linear=linear)
    rng, count = np.random.default_rng(0), 4000
    paths = np.array([Path(posterior, candidates, rng).values(responses) for _ in range(count)])
    sd = np.sqrt(np.diag(spread))
    assert np.abs((paths.mean(axis=0) - mean) / sd).max() < 4 / count**0.5
    assert np.abs((np.cov(paths.T) - spread) / np.outer(sd, sd)).max() < 6 / count**0.5


def test_the_kernel_is_matern_from_near_to_far():
    r = np.geomspace(1e-3, 200, 500)
    fast = covariance(np.zeros((1, 1)), r[:, None] / 5**0.5, Hyper(np.ones(1), 1.0, 0.0, 0.0))[0]
    assert fast == pytest.approx((1 + r + r**2 / 3) * np.exp(-r), abs=1e-12)


@pytest.mark.parametrize("priors", [True, False])
def test_learning_finds_which_parameter_matters_and_the_noise(priors):
    space = Space(Problem({"a": Parameter(0, 1), "b": Parameter(0, 1)}, Measure()))
    rng = np.random.default_rng(0)
    points = rng.random((120, 2))
    responses = np.sin(9 * points[:, 0]) + rng.normal(0, 0.2, 120)
    hyper = Learner(
        space, general_prior(space)._replace(firmness=(priors,) * 4, every_trial=not priors)
    ).learn(points, responses)
    assert hyper.lengths[1] > 4 * hyper.lengths[0]
    assert hyper.noise**0.5 * responses.std() == pytest.approx(0.2, rel=0.25)
