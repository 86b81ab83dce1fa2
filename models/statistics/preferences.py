"""The tACS paper's counts of preferences: by stimulus, and by the level of one parameter."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, false_discovery_control

from stimloop.models.arrays import Bools, Floats, Ints
from stimloop.models.history import History
from stimloop.models.space.axes import Space

FDR = 0.1  # as in the paper


class Tally(NamedTuple):
    items: Floats  # one row each
    shown: Ints
    wins: Floats  # a tie is half
    ties: Ints

    def p_values(self) -> Floats:
        """Two-sided, over every way of reversing the answers; so exact, and binomial."""
        counts = zip((self.wins - self.ties / 2).round(), self.shown - self.ties, strict=True)
        return np.array([binomtest(int(wins), int(count)).pvalue if count else 1.0 for wins, count in counts])

    def q_values(self) -> Floats:
        return np.asarray(false_discovery_control(self.p_values()))


def tally(pairs: Floats, answers: Floats) -> Tally:
    """`pairs` holds two rows for each answer. A pair of equal rows says nothing, and is left out."""
    differ = (pairs[:, 0] != pairs[:, 1]).any(axis=1)
    items, places = np.unique(pairs[differ].reshape(-1, pairs.shape[-1]), axis=0, return_inverse=True)
    places, shares = places.ravel(), np.column_stack([answers, 1 - answers])[differ].ravel()
    ties = np.bincount(places[shares == 0.5], minlength=len(items))
    return Tally(items, np.bincount(places), np.bincount(places, shares).astype(float), ties)


def by_stimulus(space: Space, history: History) -> Tally:
    return tally(space.canonical(history.stimuli).reshape(history.settings.shape), history.responses)


def by_level(space: Space, history: History, name: str, within: Mapping[str, tuple[float, float]]) -> Tally:
    """Of the pairs whose stimuli both lie within those ranges of other parameters."""
    axis, kept = space.axes[name], np.ones(len(history.stimuli), bool)
    for other, (low, high) in within.items():
        kept &= _inside(history.stimuli[:, space.columns(other)[0]], low, high, space.axes[other].spec.period)
    if not axis.can_silence:  # a stimulus with no output has no phase
        kept &= ~space.silent(history.stimuli)
    both = kept.reshape(-1, 2).all(axis=1)
    levels = space.canonical(history.stimuli)[:, axis.columns[0]].reshape(-1, 2, 1)
    return tally(levels[both], history.responses[both])


def _inside(values: Floats, low: float, high: float, period: float | None) -> Bools:
    if period and high - low < period:
        return np.asarray((values - low) % period <= (high - low) % period)
    return np.asarray((values >= low) & (values <= high) | bool(period))
