"""What every format's reader gives: channels that are read a stretch at a time, and events."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from stimloop.models.arrays import Floats, Ints
from stimloop.models.signals.trace import Trace, Unusable

MAX_SAMPLES = 50_000_000  # in memory at once
MAX_RUNS = 10_000
PROBES = 34  # the times that are compared with a straight line
MICROVOLTS = {"V": 1e6, "mV": 1e3, "uV": 1.0, "nV": 1e-3}
PREFIXES = {"milli": "m", "micro": "u", "mikro": "u", "nano": "n"}

Read = Callable[[int, int], Floats]  # the samples from one index up to another
Events = Iterable[tuple[str, float]]  # a name and a time in seconds


class Run(NamedTuple):
    """Evenly spaced samples, of which none was lost."""

    first_s: float
    rate_hz: float
    length: int
    read: Read

    @classmethod
    def of(cls, trace: Trace, first_s: float) -> "Run":
        return cls(first_s, trace.rate_hz, len(trace.samples), lambda start, stop: trace.samples[start:stop])

    @property
    def end_s(self) -> float:
        return self.first_s + self.length / self.rate_hz


class Channel(NamedTuple):
    """All times are on the file's own clock."""

    runs: list[Run]
    unit: str  # as the file states it; empty if it does not
    uncalibrated: str = ""  # why the samples are in no unit at all, if they are not
    splices_s: tuple[float, ...] = ()  # where the recording was paused, and its clock with it
    jitter_s: float = 0.0  # runs that are no further apart than this have no gap between them

    @property
    def rate_hz(self) -> float:
        return max(self.runs, key=lambda run: run.length).rate_hz

    @property
    def trace(self) -> Trace:
        """The whole channel."""
        return self.stretch(self.runs[0].first_s, self.runs[-1].end_s)[0]

    def extent_s(self, at_s: float) -> tuple[float, float]:
        """How far the clock can be followed before and after this time."""
        return (
            max([self.runs[0].first_s, *(each for each in self.splices_s if each <= at_s)]),
            min([self.runs[-1].end_s, *(each for each in self.splices_s if each > at_s)]),
        )

    def stretch(self, start_s: float, end_s: float) -> tuple[Trace, float]:
        """The samples between two times, with NaN where there are none, and the time of the first."""
        runs = [run for run in self.runs if run.first_s < end_s and run.end_s > start_s]
        if not runs:
            raise Unusable(f"gapped: nothing was recorded between {start_s:.10g} and {end_s:.10g} s")
        grid = max(runs, key=lambda run: min(run.end_s, end_s) - max(run.first_s, start_s))
        rate_hz = grid.rate_hz
        first_s = grid.first_s + round((start_s - grid.first_s) * rate_hz) / rate_hz
        if (count := round((end_s - first_s) * rate_hz)) > MAX_SAMPLES:
            raise Unusable(f"that is over the limit of {MAX_SAMPLES:,} samples at once; measure less of it")
        places, middle = [round((run.first_s - first_s) * rate_hz) for run in runs], runs.index(grid)
        joined = [abs(b.first_s - a.end_s) <= self.jitter_s for a, b in pairwise(runs)]
        for i in range(middle, len(joined)):
            if joined[i]:
                places[i + 1] = places[i] + runs[i].length
        for i in reversed(range(middle)):
            if joined[i]:
                places[i] = places[i + 1] - runs[i].length
        samples = np.full(max(count, 0), np.nan)
        for run, at in zip(runs, places, strict=True):
            if (low := max(0, -at)) < (high := min(run.length, count - at)):
                samples[at + low : at + high] = run.read(low, high)
        return Trace(samples, rate_hz), first_s

    def restart_s(self) -> float | None:
        """The first time that the clock goes back to, which leaves every later time with two meanings."""
        slack_s = max(self.jitter_s, 1 / self.rate_hz)
        return next((b.first_s for a, b in pairwise(self.runs) if b.first_s < a.end_s - slack_s), None)


class Contents(NamedTuple):
    channels: dict[str, Callable[[], Channel]]
    events: Callable[[], Events] = tuple


def named(channels: Iterable[tuple[str, Callable[[], Channel]]]) -> dict[str, Callable[[], Channel]]:
    """Channels that share a name are told apart as EMG#1 and EMG#2."""
    pairs = [(name.strip(), load) for name, load in channels]
    totals, seen, found = Counter(name for name, _ in pairs), Counter[str](), {}
    for name, load in pairs:
        seen[name] += 1
        found[name if totals[name] == 1 and name else f"{name}#{seen[name]}"] = load
    return found


def event_name(*parts: object) -> str:
    return "/".join(filter(None, (" ".join(str(part).split()) for part in parts)))


def voltage_unit(text: str) -> str | None:
    """The key of MICROVOLTS that this spells, if any."""
    unit = text.strip(" \0[]()").replace("\xc2\xb5", "u").replace("\xce\xbc", "u")  # UTF-8, read as Latin-1
    unit = unit.casefold().replace("\N{GREEK SMALL LETTER MU}", "u").replace(" ", "")
    for long, short in (PREFIXES | {"volts": "v", "volt": "v"}).items():
        unit = unit.replace(long, short)
    return next((known for known in MICROVOLTS if known.lower() == unit), None)


def timed_runs(
    times_s: Callable[[Ints], Any],
    count: int,
    rate_hz: float,
    read: Read,
    *,
    samples_each: int = 1,
    drift: float = 0.0,
    jitter_s: float = 0.0,
) -> list[Run]:
    """The runs among `count` timestamps, of which it reads few: a gap moves all that follow it off the line.

    `drift` is the share by which the true rate may differ from `rate_hz`.
    """
    step_s, within_s = samples_each / rate_hz, max(0.3 / rate_hz, jitter_s)

    def even(first: int, last: int) -> bool:
        at = np.unique(np.linspace(first, last, PROBES).round().astype(np.int64))
        since_s = np.asarray(times_s(at), np.float64)
        since_s = since_s - since_s[0]
        expected_s = (last - first) * step_s
        on_line = np.abs(since_s - since_s[-1] * (at - first) / max(last - first, 1)) <= within_s
        return bool(on_line.all() and abs(since_s[-1] - expected_s) <= within_s + drift * expected_s)

    runs, first = list[Run](), 0
    while first < count:
        last, beyond = first, count
        if even(first, count - 1):
            last = count - 1
        while beyond - last > 1:
            middle = (last + beyond) // 2
            last, beyond = (middle, beyond) if even(first, middle) else (last, middle)
        first_s, last_s = (float(times_s(np.array([i]))[0]) for i in (first, last))
        if len(runs) >= MAX_RUNS or not math.isfinite(first_s):
            raise ValueError("its times are missing or not evenly spaced")
        own_hz = rate_hz
        if drift and last_s - first_s > 100 * within_s:
            own_hz = (last - first) * samples_each / (last_s - first_s)
        length = (last + 1 - first) * samples_each
        runs.append(Run(first_s, own_hz, length, _from(read, first * samples_each)))
        first = last + 1
    return runs


def _from(read: Read, offset: int) -> Read:
    return lambda start, stop: read(offset + start, offset + stop)
