"""The optimiser core: the next setting as a pure function of problem, seed, trial number and history.

It keeps only caches. So `prepare` can change no result, and a session replays exactly.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from stimloop.models import recommend
from stimloop.models.arrays import Bools, Floats
from stimloop.models.gp.dose_response import DoseResponse, within_step
from stimloop.models.gp.surrogate import Belief, Pool
from stimloop.models.history import Best, History, Observation, Point
from stimloop.models.problem import MAX_TRIALS, Envelope, Problem
from stimloop.models.search.array.search import ArraySearch, suits
from stimloop.models.search.base import CANDIDATES, Strategy
from stimloop.models.search.baselines import GridSearch, RandomSearch
from stimloop.models.search.bisection import Bisection
from stimloop.models.search.default import Default
from stimloop.models.search.duels import Brochu, Duels, RandomPairs
from stimloop.models.search.general import General
from stimloop.models.search.published.bophos import Bophos
from stimloop.models.search.published.oboes import Oboes
from stimloop.models.search.threshold import Threshold
from stimloop.models.search.titration import Titration
from stimloop.models.search.whole import WholeSearch
from stimloop.models.space.axes import Space
from stimloop.models.space.region import NothingAllowed, Region
from stimloop.models.space.sampler import Sampler

STRATEGIES: dict[str, type[Strategy[Any]]] = {
    "bophos": Bophos,
    "oboes": Oboes,
    "random": RandomSearch,
    "grid": GridSearch,
}
CHOICES: dict[tuple[str, str], type[WholeSearch]] = {
    ("preference", "default"): Duels,
    ("preference", "brochu"): Brochu,
    ("preference", "random"): RandomPairs,
    ("detection", "default"): Threshold,
    ("detection", "bisection"): Bisection,
}
FEWEST_TO_STOP = 8  # trials; fewer say little about their own uncertainty
FEWEST_TO_CLAIM, CONTRAST = 20, 2.0  # that nothing is better: trials, and margins between the means seen

# These matrices are too small to gain from threads, and threads would change the rounding.
Method = TypeVar("Method")
one_thread: Callable[[Method], Method] = ThreadpoolController().wrap(limits=1, user_api="blas")


@dataclass
class Groundwork:
    """What one proposal can use that does not depend on the latest response."""

    key: object
    region: Region
    allowed: Floats  # 0 for each trial inside the region, else -inf
    pools: dict[Hashable, Pool] = field(default_factory=dict)
    proposals: dict[bytes, Floats] = field(default_factory=dict)  # by the latest response


class Planner:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed, self.space = problem, seed, Space(problem)
        dosed = problem.response.target is not None and any(axis.is_dose for axis in self.space.axes.values())
        general = General if problem.response.target is None else Default
        usual = ArraySearch if suits(problem, self.space) else general
        default = Titration if dosed or problem.side_effects else usual
        chosen = CHOICES.get((problem.response.kind, problem.strategy)) or STRATEGIES.get(problem.strategy)
        self.strategy: Strategy[Any] = (chosen or default)(problem, self.space, seed)
        self.surrogate = self.strategy.surrogate()
        self._side_effects = [
            DoseResponse(self.space, each.baseline, limit=each.limit, sign=each.sign)
            for each in problem.side_effects.values()
        ]
        self._ground: Groundwork | None = None
        self.remember({})
        if not isinstance(self.strategy, WholeSearch):
            # Now, and not while a subject waits for the fifth trial.
            import_module("stimloop.models.gp.gpytorch_model")

    def remember(self, fits: dict[str, list[float]]) -> None:
        """Take fitted hyperparameters from this dict, and add new ones to it."""
        for surrogate in (self.surrogate, *self._side_effects):
            surrogate.learner.fits = fits
        if isinstance(self.strategy, WholeSearch):
            self.strategy.remember(fits)

    @one_thread
    def propose(self, history: History, number: int, envelope: Envelope) -> Floats:
        if len(history.responses) >= MAX_TRIALS:
            raise ValueError(f"a search holds at most {MAX_TRIALS} trials; start another")
        rng = np.random.default_rng([self.seed, number])
        ground = self._groundwork(history, number, envelope)
        if isinstance(self.strategy, WholeSearch):
            if (latest := history.responses[-1:].tobytes()) not in ground.proposals:
                ground.proposals[latest] = self.strategy.propose(history, ground.region, rng)
            return ground.proposals[latest].copy()
        designed = self.strategy.design(ground.region, history.settings, rng)
        if designed is not None:
            return designed
        belief, response = self._belief(history), self.problem.response
        observed, fitted = (
            recommend.merit(response, belief.scale, each) for each in (belief.scores, belief.fitted())
        )
        focus = self.strategy.focus(observed, fitted, ground.allowed)
        if focus not in ground.pools:
            lengths = belief.posterior.hyper.lengths
            ground.pools[focus] = belief.pool(
                self.strategy.candidates(ground.region, history.settings, focus, lengths, rng)
            )
        pool = ground.pools[focus]
        if factor := self.strategy.confidence(len(history.responses)):
            # The upper bound for a maximum, the lower for a minimum, and the targeted one for a target.
            promise = recommend.merit(response, belief.mean_scale, belief.mean(pool)) + factor * pool.sd
        else:
            promise = recommend.merit(response, belief.scale, belief.draw(pool, rng))
        if self.strategy.cautious:
            if not (safe := self._safe(history, pool.settings, ground.region)).any():
                raise NothingAllowed("even the weakest setting is expected to pass a limit on a side effect")
            promise = np.where(safe, promise, -np.inf)
        return np.array(pool.settings[promise.argmax()])

    @one_thread
    def prepare(self, history: History, pending: Observation, number: int, envelope: Envelope) -> None:
        """Fill the caches for proposal `number`. The pending trial's response is not used."""
        if not 0 < len(history.responses) < MAX_TRIALS - 1:
            return
        target = self.problem.response.target
        guesses = [history.responses.min(), history.responses.max() if target is None else target]
        with suppress(NothingAllowed):
            if isinstance(self.strategy, WholeSearch):
                awaited = history.plus(pending)
                guesses = self.strategy.prepare(awaited, self._groundwork(awaited, number, envelope).region)
            for guess in set(guesses):
                self.propose(history.plus(pending._replace(response=guess)), number, envelope)

    def finished(self, history: History, envelope: Envelope) -> str | None:
        if not len(history.responses):
            return None
        if isinstance(self.strategy, Bisection):
            return self.strategy.over(history, self._reach(history, envelope))
        rule = self.problem.stopping
        if rule.within and self._chance_within(history, envelope, rule.within) >= rule.probability:
            return f"with probability {rule.probability:g}, nothing beats this by over {rule.within:g}"
        most_sd = self.problem.stopping.max_sd
        if most_sd and len(history.responses) >= FEWEST_TO_STOP and (best := self.best(history, envelope)):
            found = best.curve or not self.problem.response.seeks_curve
            if found and max(each.sd for each in (best, *best.curve)) <= most_sd:
                return f"the uncertainty is within max_sd = {most_sd:g}"
        scale = self.surrogate.scale(history.responses)
        return self.strategy.finished(
            recommend.merit(self.problem.response, scale, scale.score(history.responses))
        )

    @one_thread
    def best(self, history: History, envelope: Envelope) -> Best | None:
        if not len(history.responses):
            return None
        region = Region(self.space, envelope)
        if isinstance(self.strategy, WholeSearch):
            return self.strategy.best(history, region, self._reach(history, envelope))
        return recommend.best(
            self.problem, self._belief(history), history, region, lambda s: self._safe(history, s, region)
        )

    @one_thread
    def on_target(self, history: History, envelope: Envelope, count: int) -> list[Point]:
        region = Region(self.space, envelope)
        if isinstance(self.strategy, WholeSearch):
            return self.strategy.on_target(history, region, self._reach(history, envelope), count)
        return recommend.on_target(
            self.problem, self._belief(history), region, count, lambda s: self._safe(history, s, region)
        )

    @one_thread
    def _chance_within(self, history: History, envelope: Envelope, margin: float) -> float:
        """It is looked at every fifth trial, once each value searched has had a trial's worth of data."""
        count = len(history.responses)
        if count % 5 or count < max(FEWEST_TO_STOP, len(self.space.names)) or not np.ptp(history.responses):
            return 0.0
        if not (best := self.best(history, envelope)):
            return 0.0
        region, setting = Region(self.space, envelope), self.space.setting(best.params)
        if isinstance(self.strategy, WholeSearch):
            return float(np.mean(self.strategy.regrets(history, region, setting) <= margin))
        belief = self._belief(history)
        # The model takes its scale from the responses seen, so on a floor it cannot imagine a peak.
        if count < FEWEST_TO_CLAIM or np.ptp(belief.mean_scale.value(belief.fitted())) < CONTRAST * margin:
            return 0.0
        rng = np.random.default_rng([self.seed, count, 2])
        rivals = Sampler(region).cover(CANDIDATES, rng)
        regrets = recommend.regrets(self.problem.response, belief, rivals, setting, rng)
        return float(np.mean(regrets <= margin))

    def _belief(self, history: History) -> Belief:
        return self.surrogate.belief(history, history.responses)

    def _safe(self, history: History, settings: Floats, region: Region) -> Bools:
        """Whether every model of harm, and the bound on a step, allows each setting."""
        watched = list(zip(self._side_effects, history.side_effects.T, strict=True))
        watched += [(self.surrogate, history.responses)] if isinstance(self.surrogate, DoseResponse) else []
        safe, steps = np.ones(len(settings), bool), np.full(len(history.responses), np.inf)
        for surrogate, values in watched:
            belief = surrogate.belief(history, values)
            safe &= surrogate.within_limit(belief, belief.pool(settings))
            steps = np.minimum(steps, surrogate.steps(belief))
        if not (watched and self.strategy.cautious):
            return safe
        return safe & within_step(self.space, settings, history, steps, region.floor)

    def _groundwork(self, history: History, number: int, envelope: Envelope) -> Groundwork:
        known = history.settings, history.covariates, history.times_s, history.responses[:-1]
        earlier = [each for session in history.earlier for each in (session.settings, session.responses)]
        key = (*(each.tobytes() for each in (*known, *earlier)), number, envelope)
        if self._ground is None or self._ground.key != key:
            region = self._reach(history, envelope)
            self._ground = Groundwork(key, region, np.where(region.contains(history.stimuli), 0.0, -np.inf))
        return self._ground

    def _reach(self, history: History, envelope: Envelope) -> Region:
        """What the envelope and the strategy's own limits allow."""
        strategy = self.strategy
        tried = strategy.footholds(history) if isinstance(strategy, WholeSearch) else history.settings
        own = strategy.limits(Region(self.space, envelope), tried)
        return Region(self.space, envelope & Envelope(tuple(own)))
