"""BoTorch and Optuna on a rating subject. Each recommends its tried setting with the best posterior mean.

Each is given the paper's 12 first points, already feasible, since none can find them in the whole box.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import optuna
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks import turbo
from benchmarks.race.ours import problem
from benchmarks.race.subjects import TOP_UA, TOTAL_UA
from stimloop.models.arrays import Floats
from stimloop.models.problem import Envelope
from stimloop.models.search.published.bophos import INITIAL_POINTS, Bophos, trust_length
from stimloop.models.space.axes import Space
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import Sampler

RESTARTS, RAW_SAMPLES = 4, 1024

Rate = Callable[[Floats], float]


class Trials:
    def __init__(self, count: int, rate: Rate, seed: int) -> None:
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        self.count, self.seed, self._rate = count, seed, rate
        self.region, self.rng = Region(Space(problem(count)), Envelope()), np.random.default_rng(seed)
        self.paper = Bophos(self.region.space, seed)
        self.currents_ua, self.ratings, self._state = np.empty((0, count)), np.empty(0), {}
        for _ in range(INITIAL_POINTS):
            self.give(self.paper.design(self.region, self.currents_ua, self.rng))

    def give(self, currents_ua: Floats) -> float:
        rounded = np.round(currents_ua).clip(0, TOP_UA)
        while rounded.sum() > TOTAL_UA:  # take back the roundings that gained most
            rounded[np.argmax(np.where(rounded > 0, rounded - currents_ua, -np.inf))] -= 1
        self.currents_ua = np.vstack([self.currents_ua, rounded])
        self.ratings = np.append(self.ratings, self._rate(rounded))
        return self.ratings[-1]

    def fit(self) -> tuple[SingleTaskGP, torch.Tensor]:
        """BoTorch's default model, started from its last fit, and its means at the trials."""
        points = torch.tensor(self.currents_ua / TOP_UA)
        model = SingleTaskGP(points, torch.tensor(self.ratings)[:, None])
        if len(points) % 10:  # now and then afresh, so that one poor fit cannot last
            model.load_state_dict(self._state, strict=False)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        self._state = {name: value.detach().clone() for name, value in model.named_parameters()}
        return model, model.posterior(points).mean.detach()[:, 0]


def log_ei(trials: Trials) -> Iterator[Callable[[], Floats]]:
    """Yields, after each trial from the twelfth, a way to ask for the recommendation."""
    sampler, rng, count = Sampler(trials.region), trials.rng, trials.count
    total = [(torch.arange(count), -torch.ones(count).double(), -TOTAL_UA / TOP_UA)]
    while True:
        model, means = trials.fit()
        best = trials.currents_ua[int(means.argmax())]
        yield lambda best=best: best
        gain = LogExpectedImprovement(model, means.max())
        wishes = sampler.scattered(RAW_SAMPLES, rng)
        wishes[::2] = np.where(
            rng.random(wishes[::2].shape) < 0.15, wishes[::2], best
        )  # as sample_around_best
        raw = torch.tensor(sampler.fit(wishes, rng) / TOP_UA)[:, None]
        with torch.no_grad():
            starts = raw[gain(raw).topk(RESTARTS).indices]
        bounds = torch.stack([torch.zeros(count), torch.ones(count)]).double()
        found, _ = optimize_acqf(
            gain, bounds, 1, RESTARTS, batch_initial_conditions=starts, inequality_constraints=total
        )
        trials.give(found[0].numpy() * TOP_UA)


def botorch_turbo(trials: Trials) -> Iterator[Callable[[], Floats]]:
    while True:
        yield lambda: trials.currents_ua[int(trials.fit()[1].argmax())]

        def candidates(lengths: Floats) -> Floats:
            focus = int(trials.ratings.argmax()), trust_length(trials.ratings)
            return (
                trials.paper.candidates(trials.region, trials.currents_ua, focus, lengths, trials.rng)
                / TOP_UA
            )

        trials.give(turbo.step(trials.currents_ua / TOP_UA, trials.ratings, candidates) * TOP_UA)


def optuna_gp(trials: Trials) -> Iterator[Callable[[], Floats]]:
    """It has no hard constraint, so a proposal over the total is scaled down to it and is never wasted."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GPSampler(seed=trials.seed))
    ranges = {str(i): optuna.distributions.FloatDistribution(0, TOP_UA) for i in range(trials.count)}
    for row, rating in zip(trials.currents_ua, trials.ratings, strict=True):
        params = dict(zip(ranges, row, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=ranges, value=rating))
    while True:
        yield lambda: trials.currents_ua[int(trials.fit()[1].argmax())]
        trial = study.ask(ranges)
        wish = np.array([trial.params[name] for name in ranges])
        study.tell(trial, trials.give(wish * min(1, TOTAL_UA / max(wish.sum(), 1))))


PEERS = {"botorch_logei": log_ei, "botorch_turbo": botorch_turbo, "optuna_gp": optuna_gp}
