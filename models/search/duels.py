"""Searches by pairs: the default, and random pairs."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, softmax

from stimloop.models.arrays import Floats
from stimloop.models.gp.latent import SLIPS, Latent, LatentPrior, kernel
from stimloop.models.history import Best, History, Prediction
from stimloop.models.problem import Envelope
from stimloop.models.search.choices import ChoiceSearch
from stimloop.models.search.pair_values import best_options, expected_gain, knowledge_gradient
from stimloop.models.space.axes import Space
from stimloop.models.space.region import NothingAllowed, Region
from stimloop.models.space.sampler import CANDIDATES, Sampler

SHORTLIST = 320  # stimuli among which every pair is scored
OPENERS = 4  # random stimuli from which the first pair is taken; out of all, it would be two extremes
FINALISTS = 1000  # pairs for which the search looks one answer ahead
ORDER_SD = 0.3
SCALES = (0.02, 1.0, 2.0, 4.0)  # of the prior's sd: from a subject who is guessing to a keen one


class Duels(ChoiceSearch):
    """Of the pairs with the highest EUBO, the one whose answer should improve the recommendation most."""

    @classmethod
    def suits(cls, space: Space) -> bool:
        return space.problem.response.paired

    @cached_property
    def prior(self) -> LatentPrior:
        hyper = kernel(self.space, 1.6, strength=0.5, circle=1.4, other=0.15)
        return LatentPrior(self.space, hyper, SLIPS, ORDER_SD)

    def latent(self, history: History, scale: float = 1.0) -> Latent:
        if self.direction < 0:
            history = history._replace(responses=1 - history.responses)
        hyper = self.prior.hyper
        return Latent(replace(self.prior, hyper=hyper._replace(signal=hyper.signal * scale**2)), history)

    def propose(self, history: History, reach: Region, rng: np.random.Generator) -> Floats:
        latent = self.latent(history)
        stimuli = self.stimuli(reach, latent.tried[np.argsort(-latent.mean(latent.tried))], rng)
        if len(stimuli) < 2:
            raise NothingAllowed("a pair takes two different stimuli, and only one is allowed")
        # Shuffled, so that the seed settles equal scores.
        return rng.permutation(self.pair(latent, rng.permutation(stimuli)))

    def pair(self, latent: Latent, stimuli: Floats) -> Floats:
        stimuli = stimuli if len(latent.tried) else stimuli[:OPENERS]
        mean = latent.mean(stimuli)
        if len(stimuli) > SHORTLIST:  # the favourite, and its most promising challengers
            promise = expected_gain(mean - mean.max(), latent.sd(stimuli, stimuli[[mean.argmax()]]))
            promise[mean.argmax()] = np.inf
            kept = np.argsort(-promise, kind="stable")[:SHORTLIST]
            stimuli, mean = stimuli[kept], mean[kept]
        among = latent.covariance(stimuli)
        pairs = best_options(mean, among, FINALISTS)
        # Rounded, so that EUBO decides when no single answer could change the recommendation.
        return np.asarray(stimuli[pairs[knowledge_gradient(mean, among, pairs).round(9).argmax()]])

    def predict(self, history: History, settings: Floats) -> Prediction:
        """Each stimulus's lead over the average one presented."""
        latent = Latent(self.prior, history)
        lead = latent.mean(settings) - latent.mean(latent.tried).mean()
        return Prediction.of(lead, latent.sd(settings, latent.tried), np.ones(len(lead)), np.asarray)

    def best(self, history: History, envelope: Envelope) -> Best | None:
        """Its mean is its lead over the average stimulus presented."""
        latent, space = self.latent(history), self.space
        tried = latent.tried[Region(space, envelope).contains(latent.tried)]
        if not len(tried):
            return None
        sampler = Sampler(self.reach(history, envelope))
        stimuli = np.vstack([tried, sampler.everything()]) if sampler.size <= CANDIDATES else tried
        setting = stimuli[latent.mean(stimuli).argmax()]
        lead, sd, low, high = self._lead(history, setting)
        notes = list(space.edges(setting))
        if low <= 0:
            notes.append("the answers do not yet show that it beats the average stimulus presented")
        if len(space.distinct(np.vstack([setting, latent.tried]))) > len(space.distinct(latent.tried)):
            notes.append("it is the model's estimate, and has not itself been presented")
        if self.direction < 0:
            lead, low, high = -lead, -high, -low
        return Best(space.params(setting), lead, sd, low, high, 1.0, True, tuple(notes))

    def _lead(self, history: History, setting: Floats) -> tuple[float, float, float, float]:
        """Its mean, sd and 95% interval, from priors of several sizes weighed by their evidence.

        The search's prior assumes that stimuli differ, so alone it would find a winner in coin flips.
        """

        def under(scale: float) -> tuple[float, float, float]:
            latent = self.latent(history, scale)
            lead = latent.mean(setting[None])[0] - latent.mean(latent.tried).mean()
            return latent.log_evidence, lead, max(latent.sd(setting[None], latent.tried)[0], 1e-9)

        evidence, leads, sds = np.array([under(scale) for scale in SCALES]).T
        weights, far = softmax(evidence), np.max(np.abs(leads) + 3 * sds)
        mean = float(weights @ leads)

        def quantile(share: float, kept: slice) -> float:
            odds = softmax(evidence[kept])
            return float(brentq(lambda x: odds @ ndtr((x - leads) / sds)[kept] - share, -far, far))

        # Under a large prior, Laplace's symmetry would allow low leads that a run of wins rules out.
        low, high = quantile(0.025, slice(2)), quantile(0.975, slice(None))
        return mean, float(weights @ (sds**2 + (leads - mean) ** 2)) ** 0.5, low, high


class RandomPairs(Duels):
    """It recommends by the default's model, which favours it."""

    climbs = False

    def stimuli(self, reach: Region, ranked: Floats, rng: np.random.Generator) -> Floats:
        return super().stimuli(reach, ranked[:0], rng)

    def pair(self, latent: Latent, stimuli: Floats) -> Floats:
        return stimuli[:2]
