"""Notices that the subject has changed in mid-session, so that the search can begin again from there."""

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.history import History
from stimloop.models.search.base import Search

FEWEST_BEFORE, WINDOW = 15, 10  # trials: that predict, and that are then set against the prediction
LOOK_EVERY, MOST_LOOKED = 4, 800  # trials. Each look is a fit, so none is made beyond that
MOST_SDS = 3.0  # that one trial counts for, so that it takes three to show a change
ALARM_SDS, LEAST_LOSS = 5.0, 0.4  # the second is a share of what the good settings gave


class Changes:
    def __init__(self, search: Search) -> None:
        self._search = search
        self.fits: dict[str, list[float]] = {}  # where the present trials begin, by a digest of the history

    def since(self, history: History) -> int:
        """The trials before the last change. The latest answer is not used, nor any fresh one."""
        known = min(len(history.responses) - 1, history.searched)
        if not self._search.restarts or self._search.problem.covariates:  # no warm start takes those
            return 0
        start, todo = 0, []
        for count in reversed(range(FEWEST_BEFORE + WINDOW, min(known, MOST_LOOKED) + 1, LOOK_EVERY)):
            if (key := "change" + history.first(count).digest()) in self.fits:
                start = int(self.fits[key][0])
                break
            todo.append((key, count))
        for key, count in reversed(todo):
            if count - start >= FEWEST_BEFORE + WINDOW:
                start += self._change_in(history.first(count).after(start))
            self.fits[key] = [start]
        return start

    def _change_in(self, history: History) -> int:
        """The trials before a run in which what should have been good was not; 0 if there is no such run."""
        before, last = history.first(len(history.responses) - WINDOW), history.last(WINDOW)
        expected, sign = self._search.foresee(before, last.settings), self._search.direction
        sds = np.hypot(expected.sd, expected.noise_sd) + 1e-300
        heights = np.maximum(sign * expected.mean - np.quantile(sign * before.responses, 0.1), 0) / sds
        losses = sign * (expected.mean - last.responses) / sds
        squares = _to_the_end(heights**2) + 1e-12
        alarms = _to_the_end(heights * losses.clip(-MOST_SDS, MOST_SDS)) / np.sqrt(squares)
        first = int(alarms.argmax())
        if alarms[first] < ALARM_SDS or _to_the_end(heights * losses)[first] / squares[first] < LEAST_LOSS:
            return 0
        return len(before.responses) + first


def _to_the_end(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]
