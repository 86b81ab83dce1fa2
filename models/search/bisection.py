"""Each electrode's threshold from yes/no answers: doubling, then bisection, among catch trials."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from stimloop.models.arrays import Floats
from stimloop.models.gp.mixture import Account
from stimloop.models.history import Best, History, Point
from stimloop.models.problem import Envelope
from stimloop.models.search.threshold import STEEPNESS, Threshold
from stimloop.models.space.axes import Space
from stimloop.models.space.region import NothingAllowed, Region

CATCH_EVERY = 10  # one trial in each ten, at a random place
CONFIRMATIONS = 2  # of the yes at a threshold, and of the no below it
FALSE_ALARMS = 0.2  # a higher share of catch trials answered yes is warned of
OVER = "every threshold is found, or lies above what may be given"


class Bracket(NamedTuple):
    """What one electrode's answers say. Infinity stands for none."""

    missed_ua: float  # the strongest current answered mostly no, or 0...
    missed_once: bool  # ...and whether that rests on one answer, which could be a lapse
    seen_ua: float  # the weakest above that answered mostly yes...
    confirmed_ua: float  # ...and twice

    @classmethod
    def of(cls, currents_ua: Floats, answers: Floats) -> "Bracket":
        """A current with as many yeses as noes is as if untried."""
        levels_ua, which = np.unique(currents_ua, return_inverse=True)
        yeses, noes = np.bincount(which, answers), np.bincount(which, 1 - answers)
        missed_ua = float(levels_ua[noes > yeses].max(initial=0))
        once = missed_ua > 0 and noes[levels_ua == missed_ua][0] < CONFIRMATIONS
        seen = (levels_ua > missed_ua) & (yeses > noes)
        confirmed_ua = levels_ua[seen & (yeses >= CONFIRMATIONS)].min(initial=np.inf)
        return cls(missed_ua, bool(once), float(levels_ua[seen].min(initial=np.inf)), float(confirmed_ua))

    def next_ua(self, allowed_ua: Floats) -> float | None:
        """None if no allowed current would tell more."""
        open_ua = allowed_ua[(allowed_ua > self.missed_ua) & (allowed_ua < self.confirmed_ua)]
        if not len(open_ua):
            return self.missed_ua if self.missed_once and self.missed_ua in allowed_ua else None
        wish_ua = 2 * self.missed_ua if np.isinf(self.seen_ua) else (self.missed_ua + self.seen_ua) / 2
        return float(open_ua[open_ua <= wish_ua].max(initial=open_ua[0]))


class Bisection(Threshold):
    """It chooses and recommends with no model. Only `predict`, which must fill the gaps, is `Threshold`'s."""

    climbs = False  # doubling from the weakest current is a climb of its own

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        current, site = space.axes["current_ua"], space.axes.get("electrode")
        self._current, self._top_ua = current.columns[0], float(current.levels[-1])
        self._electrodes = (site.spec.numbers or tuple(site.levels)) if site else ()  # in the study's order

    def propose(self, history: History, reach: Region, rng: np.random.Generator) -> Floats:
        if (setting := self._next(history, reach)) is None:
            raise NothingAllowed(f"{OVER}; see best()")
        block, place = divmod(len(history.responses), CATCH_EVERY)
        catch = self._at(setting, np.zeros(1))
        due = place == np.random.default_rng([self.seed, block, 4]).integers(CATCH_EVERY)
        return catch[0] if due and reach.contains(catch)[0] else setting

    def accounts(self, count: int) -> Iterator[Account]:
        """Electrodes are taken in turn, so drift could not be told from their differences."""
        return (Account(odds, scale, np.zeros((count, count))) for scale, odds in STEEPNESS.items())

    def finished(self, history: History, envelope: Envelope) -> str | None:
        return OVER if self._next(history, Region(self.space, envelope)) is None else None

    def on_target(self, history: History, envelope: Envelope, count: int) -> list[Point]:
        """The lowest thresholds."""
        found = [self._at(site, np.array([each.confirmed_ua]))[0] for site, each in self._brackets(history)]
        found.sort(key=lambda setting: setting[self._current])
        region = Region(self.space, envelope)
        allowed = [setting for setting in found if region.contains(setting[None])[0]]
        return [self._point(history, setting) for setting in allowed[:count]]

    def best(self, history: History, envelope: Envelope) -> Best | None:
        """The lowest threshold; failing that, the strongest trial."""
        if not len(tried := history.settings[Region(self.space, envelope).contains(history.settings)]):
            return None
        lowest = self.on_target(history, envelope, 1)
        point = lowest[0] if lowest else self._point(history, tried[tried[:, self._current].argmax()])
        top_ua = self._top_ua
        none_ua = 10.0 ** (len(str(int(top_ua))) + 1) - 1  # nines, that nobody takes for a measurement
        brackets = [each for _, each in self._brackets(history)]
        thresholds = [
            none_ua if each.missed_ua >= top_ua else 0.0 if np.isinf(each.confirmed_ua) else each.confirmed_ua
            for each in brackets
        ]
        notes = [*self._false_alarms(history)]
        if none := thresholds.count(none_ua):
            notes.append(f"{none_ua:g} means no threshold up to {top_ua:g} µA ({none} of {len(brackets)})")
        if unknown := thresholds.count(0):
            notes.append(f"0 means not known: unfinished, or held by a limit ({unknown} of {len(brackets)})")
        if once := sum(each.missed_once for each, found in zip(brackets, thresholds, strict=True) if found):
            notes.append(f"a result that rests on one no could be too high ({once} of {len(brackets)})")
        electrodes = tuple(map(int, self._electrodes))
        return Best.at(point, notes=tuple(notes), electrodes=electrodes, thresholds=tuple(thresholds))

    def _next(self, history: History, reach: Region) -> Floats | None:
        levels_ua, top_ua, held = reach.levels[self._current], self._top_ua, None
        for site, bracket in self._brackets(history):
            settings = self._at(site, levels_ua[levels_ua > 0])
            if not len(settings := settings[reach.contains(settings)]):
                continue
            if (current_ua := bracket.next_ua(settings[:, self._current])) is not None:
                return np.asarray(self._at(site, np.array([current_ua]))[0])
            unchecked = bracket.missed_once and bracket.missed_ua > settings[-1, self._current]
            if unchecked or (np.isinf(bracket.confirmed_ua) and bracket.missed_ua < top_ua):
                held = settings[-1]
        # What is left needs more current than is allowed. A climb that lapsed in a pause rises again
        # when its top is given, and a standing limit does not.
        latest = history.settings[history.settings[:, self._current] > 0][-2:]
        return None if held is None or (len(latest) == 2 and (latest == held).all()) else held

    def _brackets(self, history: History) -> Iterator[tuple[Floats, Bracket]]:
        """A setting on each electrode, with its bracket."""
        currents_ua = history.settings[:, self._current]
        for electrode in self._electrodes or (0.0,):
            site = np.full(len(self.space.names), float(electrode))
            own = (self._at(site, currents_ua) == history.settings).all(axis=1)
            yield site, Bracket.of(currents_ua[own], history.responses[own])

    def _at(self, site: Floats, currents_ua: Floats) -> Floats:
        settings = np.tile(site, (len(currents_ua), 1))
        settings[:, self._current] = currents_ua
        return settings

    def _point(self, history: History, setting: Floats) -> Point:
        """The chance of a yes, from the answers at that very setting and a flat prior."""
        answers = history.responses[(history.settings == setting).all(axis=1)]
        odds = 1 + answers.sum(), 1 + len(answers) - answers.sum()
        mean, variance = map(float, beta.stats(*odds))
        low, high = beta.ppf([0.025, 0.975], *odds).tolist()
        noise_sd = (mean * (1 - mean)) ** 0.5
        return Point(self.space.params(setting), mean, variance**0.5, low, high, noise_sd, True)

    def _false_alarms(self, history: History) -> Iterator[str]:
        if not len(catches := history.responses[history.settings[:, self._current] == 0]):
            yield "no catch trial has been answered, so the rate of false alarms is not known"
            return
        yield f"false alarms: {catches.sum():.0f} of {len(catches)} catch trials ({catches.mean():.0%})"
        if catches.mean() > FALSE_ALARMS:
            yield "the rate of false alarms is HIGH, so these thresholds may be too low"
