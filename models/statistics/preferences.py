"""The tACS paper's counts of preferences: by stimulus, and by the level of one parameter."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, false_discovery_control, norm

from stimloop.models.arrays import Bools, Floats, Ints
from stimloop.models.gp.order import stretches
from stimloop.models.history import History
from stimloop.models.space.axes import Space

FDR = 0.05  # the paper's 0.1 would star some level in one analysis of ten that has no effect


class Tally(NamedTuple):
    items: Floats  # one row each
    shown: Ints
    wins: Floats  # a tie is half
    ties: Ints
    beyond_leaning: Floats  # its wins less those that the leaning of each stretch explains, in sds

    def p_values(self) -> Floats:
        """The larger of two, each two-sided.

        The binomial holds for any leaning if the order within pairs was random. The other is Mantel and
        Haenszel's, and holds for any order if the leaning was steady within each stretch.
        """
        counts = zip((self.wins - self.ties / 2).round(), self.shown - self.ties, strict=True)
        exact = [binomtest(int(wins), int(count)).pvalue if count else 1.0 for wins, count in counts]
        return np.asarray(np.maximum(exact, 2 * norm.sf(np.abs(self.beyond_leaning))))

    def q_values(self) -> Floats:
        return np.asarray(false_discovery_control(self.p_values()))


def tally(pairs: Floats, answers: Floats, stretch: Ints, counted: Bools | bool = True) -> Tally:
    """`pairs` holds two rows for each answer. A pair of equal rows tells only of the leaning."""
    counted = counted & (pairs[:, 0] != pairs[:, 1]).any(axis=1)
    items, places = np.unique(pairs[counted].reshape(-1, pairs.shape[-1]), axis=0, return_inverse=True)
    places, shares = places.ravel(), np.column_stack([answers, 1 - answers])[counted].ravel()
    ties = np.bincount(places[shares == 0.5], minlength=len(items))
    sides = np.zeros((len(answers), len(items)))  # 1 where an item came first, and -1 where second
    sides[np.flatnonzero(counted)[:, None], places.reshape(-1, 2)] = 1, -1
    excess, variance = np.zeros((2, len(items)))
    for own in (stretch == each for each in np.unique(stretch)):
        excess += (answers[own] - answers[own].mean()) @ sides[own]
        variance += answers[own].var() * sides[own].var(axis=0) * own.sum() ** 2 / max(own.sum() - 1, 1)
    beyond = excess / np.sqrt(np.maximum(variance, 1e-12))
    return Tally(items, np.bincount(places), np.bincount(places, shares).astype(float), ties, beyond)


def by_stimulus(space: Space, history: History) -> Tally:
    pairs = space.canonical(history.stimuli).reshape(history.settings.shape)
    return tally(pairs, history.responses, stretches(len(pairs)))


def by_level(
    space: Space, history: History, name: str, within: Mapping[str, tuple[float, float]], stretch: Ints
) -> Tally:
    """Of the pairs whose stimuli both lie within those ranges of other parameters."""
    axis, kept = space.axes[name], np.ones(len(history.stimuli), bool)
    for other, (low, high) in within.items():
        kept &= _inside(history.stimuli[:, space.columns(other)[0]], low, high, space.axes[other].spec.period)
    if not axis.can_silence:  # a stimulus with no output has no phase
        kept &= ~space.silent(history.stimuli)
    both = kept[::2] & kept[1::2]
    levels = space.canonical(history.stimuli)[:, axis.columns[0]].reshape(-1, 2, 1)
    return tally(levels, history.responses, stretch, both)


def _inside(values: Floats, low: float, high: float, period: float | None) -> Bools:
    if period and high - low < period:
        return np.asarray((values - low) % period <= (high - low) % period)
    return np.asarray((values >= low) & (values <= high) | bool(period))
