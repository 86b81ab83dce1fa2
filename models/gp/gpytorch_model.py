"""The GPyTorch model. Only this file loads torch, so a search that fits none of these does without it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gpytorch
import torch

from stimloop.models.arrays import Floats


class Model(gpytorch.models.ExactGP):  # type: ignore[misc]
    """A constant mean, a kernel with a length scale for each feature, and Gaussian noise.

    The last `linear` columns of a point are not features: each enters times a standard normal weight.
    """

    def __init__(self, points: Floats, responses: Floats, smooth: bool = False, linear: int = 0) -> None:
        def logarithmic() -> Any:
            return gpytorch.constraints.Positive(transform=torch.exp, inv_transform=torch.log)

        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=logarithmic())
        super().__init__(torch.tensor(points), torch.tensor(responses), likelihood)
        self.features = points.shape[1] - linear
        shape = {"ard_num_dims": self.features, "lengthscale_constraint": logarithmic()}
        base = (
            gpytorch.kernels.RBFKernel(**shape) if smooth else gpytorch.kernels.MaternKernel(nu=2.5, **shape)
        )
        self.constant = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(base, outputscale_constraint=logarithmic())
        self.double()
        self.raw = [
            base.raw_lengthscale,
            self.kernel.raw_outputscale,
            likelihood.raw_noise,
            self.constant.raw_constant,
        ]

    def forward(self, points: torch.Tensor) -> Any:
        kernel, linear = self.kernel(points[:, : self.features]), points[:, self.features :]
        if linear.numel():
            kernel = kernel + linear @ linear.T
        return gpytorch.distributions.MultivariateNormal(self.constant(points), kernel)

    def assign(self, theta: Floats) -> None:
        torch.nn.utils.vector_to_parameters(torch.tensor(theta), self.raw)

    def loss(self) -> tuple[float, Floats]:
        """The negative log marginal likelihood and its gradient."""
        with gpytorch.settings.fast_computations(False, False, False), gpytorch.settings.debug(False):
            loss = -self.likelihood(self(*self.train_inputs)).log_prob(self.train_targets)
        return loss.item(), torch.nn.utils.parameters_to_vector(torch.autograd.grad(loss, self.raw)).numpy()


@contextmanager
def fitting() -> Iterator[None]:
    """One thread and gradients on, whatever the caller has set."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
