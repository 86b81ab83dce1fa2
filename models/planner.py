"""The optimiser core: the next setting as a pure function of problem, seed, trial number and history.

It selects a search and keeps only caches. So `prepare` can change no result, and a session replays exactly.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from stimloop.models.arrays import Floats
from stimloop.models.history import Best, History, Observation, Point
from stimloop.models.problem import MAX_TRIALS, Envelope, Problem
from stimloop.models.search.array.search import ArraySearch
from stimloop.models.search.base import Search
from stimloop.models.search.baselines import GridSearch, RandomSearch
from stimloop.models.search.bisection import Bisection
from stimloop.models.search.duels import Duels, RandomPairs
from stimloop.models.search.gaussian import GaussianSearch
from stimloop.models.search.general import General
from stimloop.models.search.published.bophos import Bophos
from stimloop.models.search.published.brochu import Brochu
from stimloop.models.search.published.oboes import Oboes
from stimloop.models.search.threshold import Threshold
from stimloop.models.search.titration import Titration
from stimloop.models.space.axes import Space
from stimloop.models.space.region import NothingAllowed, Region

# By a study's `strategy`. The first that suits the study runs it.
SEARCHES: dict[str, list[type[Search]]] = {
    "default": [Duels, Threshold, Titration, ArraySearch, General, GaussianSearch],
    "random": [RandomPairs, RandomSearch],
    "grid": [GridSearch],
    "bisection": [Bisection],
    "bophos": [Bophos],
    "oboes": [Oboes],
    "brochu": [Brochu],
}

# These matrices are too small to gain from threads, and threads would change the rounding.
Method = TypeVar("Method")
one_thread: Callable[[Method], Method] = ThreadpoolController().wrap(limits=1, user_api="blas")


def select(space: Space) -> type[Search]:
    return next(each for each in SEARCHES[space.problem.strategy] if each.suits(space))


class Groundwork(NamedTuple):
    """What is kept for one trial's proposal while the answer before it is awaited."""

    key: object
    reach: Region
    proposals: dict[bytes, Floats]  # by that answer


class Planner:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed, self.space = problem, seed, Space(problem)
        self.search = select(self.space)(self.space, seed)
        self._ground: Groundwork | None = None

    @one_thread
    def propose(self, history: History, number: int, envelope: Envelope) -> Floats:
        if len(history.responses) >= MAX_TRIALS:
            raise ValueError(f"a search holds at most {MAX_TRIALS} trials; start another")
        _, reach, proposals = self._groundwork(history, number, envelope)
        answer = history.responses[-1:].tobytes() + history.side_effects.tobytes()
        if answer not in proposals:
            rng = np.random.default_rng([self.seed, number])
            proposals[answer] = self.search.propose(history, reach, rng)
        return proposals[answer].copy()

    @one_thread
    def prepare(self, history: History, pending: Observation, number: int, envelope: Envelope) -> None:
        """Fill the caches for proposal `number`. The pending trial's response is not used."""
        if not 0 < len(history.responses) < MAX_TRIALS - 1:
            return
        awaited = history.plus(pending)
        with suppress(NothingAllowed):
            for guess in self.search.prepare(awaited, self._groundwork(awaited, number, envelope).reach):
                self.propose(history.plus(pending._replace(response=guess)), number, envelope)

    @one_thread
    def finished(self, history: History, envelope: Envelope) -> str | None:
        return self.search.finished(history, envelope) if len(history.responses) else None

    @one_thread
    def best(self, history: History, envelope: Envelope) -> Best | None:
        return self.search.best(history, envelope) if len(history.responses) else None

    @one_thread
    def on_target(self, history: History, envelope: Envelope, count: int) -> list[Point]:
        return self.search.on_target(history, envelope, count)

    def _groundwork(self, history: History, number: int, envelope: Envelope) -> Groundwork:
        known = [history.settings, history.covariates, history.times_s, history.responses[:-1]]
        known += [each for session in history.earlier for each in (session.settings, session.responses)]
        known.append(self.search.footholds(history))  # the latest answer may decide whether its trial is one
        key = (*(each.tobytes() for each in known), number, envelope)
        if self._ground is None or self._ground.key != key:
            self._ground = Groundwork(key, self.search.reach(history, envelope), {})
        return self._ground
