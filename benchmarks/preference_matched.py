"""BoTorch's PairwiseGP with a kernel of ours, for the benchmark and as the tests' reference."""

from collections.abc import Sequence

import numpy as np
import torch
from botorch.models.pairwise_gp import PairwiseGP
from gpytorch.kernels import RBFKernel, ScaleKernel

from stimloop.models.arrays import Floats
from stimloop.models.gp.posterior import Hyper


def matched_model(points: Floats, duels: Sequence[tuple[int, int]], hyper: Hyper) -> tuple[Floats, Floats]:
    """The posterior mean and covariance at every point, in our units. A duel names its winner first."""
    kernel = ScaleKernel(RBFKernel(ard_num_dims=points.shape[1])).double()
    kernel.base_kernel.lengthscale = torch.tensor(hyper.lengths)
    kernel.outputscale = 2 * hyper.signal  # its noise in a comparison has variance 2, and ours 1
    shown, places = np.unique(duels, return_inverse=True)
    model = PairwiseGP(torch.tensor(points[shown]), torch.tensor(places.reshape(-1, 2)), covar_module=kernel)
    with torch.no_grad():
        posterior = model.eval().posterior(torch.tensor(points))
        return posterior.mean[:, 0].numpy() / 2**0.5, posterior.covariance_matrix.numpy() / 2
