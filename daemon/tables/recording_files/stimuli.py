"""When the stimuli of a recording came: pulses from a sync channel, and trials from pulses."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stimloop.daemon.tables.recording_files.channel import Channel, Run, voltage_unit
from stimloop.models.arrays import Floats
from stimloop.service.errors import Refusal

CHUNK = 2**16
QUIET_BLOCK = 16  # samples, over which a line's noise is taken
CLEAR = 5  # a pulse is this many times the noise's usual range
MAX_PULSES = 1_000_000


class Train(NamedTuple):
    """One trial's stimulus, on the file's clock."""

    start_s: float
    end_s: float
    pulses_s: Floats  # empty if they are not known
    event: str = ""


class _Chunk(NamedTuple):
    run: Run
    start: int
    low: float
    high: float
    usual: float
    noise: float


def sync_onsets_s(line: Channel, level: float | None) -> Floats:
    """Where the line passes `level`, away from zero. With none, where it leaves its resting value."""
    chunks = [chunk for run in line.runs for chunk in _survey(run)]
    if not chunks:
        return np.empty(0)
    if level is not None:
        return _exits_s(chunks, *((-math.inf, level) if level >= 0 else (level, math.inf)))
    rest, noise = (float(np.median(each)) for each in zip(*((c.usual, c.noise) for c in chunks), strict=True))
    swing = max(max(chunk.high - rest, rest - chunk.low) for chunk in chunks)
    advice = f"give --sync-level, between {min(c.low for c in chunks):g} and {max(c.high for c in chunks):g}"
    if abs(chunks[0].run.read(0, 1)[0] - rest) > swing / 2:
        raise Refusal(f"the sync channel does not start at its usual value, {rest:g}; {advice}")
    if not noise and not voltage_unit(line.unit):  # a digital line, or a stimulator's own record of current
        return _exits_s(chunks, rest, rest)
    if swing and swing <= 2 * CLEAR * noise:
        raise Refusal(f"no pulse stands clear of the sync channel's noise; choose another, or {advice}")
    # Half of the tallest pulse would miss the small ones, so a lower level must find no others.
    least = max(CLEAR * noise, swing / 100)
    sure_s, all_s = (_exits_s(chunks, rest - each, rest + each) for each in (swing / 2, least))
    after = sure_s.searchsorted(all_s)
    edges_s = np.concatenate([[-math.inf], sure_s, [math.inf]])
    if (stray := np.minimum(all_s - edges_s[after], edges_s[after + 1] - all_s) > 0.01).any():
        raise Refusal(f"the sync channel has a smaller pulse at {all_s[stray][0]:.10g} s; {advice}")
    return sure_s


def _survey(run: Run) -> Iterator[_Chunk]:
    for start in range(0, run.length, CHUNK):
        samples = run.read(start, min(start + CHUNK, run.length))
        if len(known := samples[np.isfinite(samples)]):
            blocks = known[: len(known) // QUIET_BLOCK * QUIET_BLOCK].reshape(-1, QUIET_BLOCK)[::7]
            noise = float(np.median(np.ptp(blocks, axis=1))) if len(blocks) else 0.0
            yield _Chunk(run, start, known.min(), known.max(), float(np.median(known[::7])), noise)


def _exits_s(chunks: list[_Chunk], low: float, high: float) -> Floats:
    """Each first sample outside the band. One that follows a gap is left out, since its onset was lost."""
    found, count = [np.empty(0)], 0
    for chunk in chunks:
        if chunk.low < low or chunk.high > high:
            run, start = chunk.run, max(chunk.start - 1, 0)
            samples = run.read(start, min(chunk.start + CHUNK, run.length))
            inside, outside = (samples >= low) & (samples <= high), (samples < low) | (samples > high)
            found.append(run.first_s + (start + 1 + np.flatnonzero(inside[:-1] & outside[1:])) / run.rate_hz)
            if (count := count + len(found[-1])) > MAX_PULSES:
                raise Refusal(f"the sync channel has over {MAX_PULSES:,} pulses; check it and --sync-level")
    return np.concatenate(found)


def trains(events: dict[str, Floats], pulse_s: float, between_s: float) -> list[Train]:
    """A pause of `between_s`, or another event, begins a trial. An edge within a pulse is part of it."""
    groups: list[tuple[str, list[float]]] = []
    marks = [(float(time_s), name) for name, times_s in events.items() for time_s in times_s]
    for time_s, name in sorted(marks):
        if not groups or name != groups[-1][0] or time_s - groups[-1][1][-1] >= between_s:
            groups.append((name, [time_s]))
        elif time_s - groups[-1][1][-1] > pulse_s:
            groups[-1][1].append(time_s)
    return [_of_pulses(np.array(times_s), name) for name, times_s in groups]


def _of_pulses(pulses_s: Floats, event: str) -> Train:
    """A train lasts for one period after its last pulse."""
    period_s = np.median(np.diff(pulses_s)) if len(pulses_s) > 1 else 0.0
    return Train(float(pulses_s[0]), float(pulses_s[-1] + period_s), pulses_s, event)


def steady(start_s: float, end_s: float, pulse_hz: float | None, event: str = "") -> Train:
    if not pulse_hz:
        return Train(start_s, end_s, np.empty(0), event)
    if (count := math.ceil((end_s - start_s) * pulse_hz - 1e-6)) > MAX_PULSES:
        raise Refusal(f"that train has over {MAX_PULSES:,} pulses; measure a shorter part")
    return Train(start_s, end_s, start_s + np.arange(count) / pulse_hz, event)


def clear_s(trains: list[Train]) -> list[tuple[float, float]]:
    """For each, the end of the train before it and the start of the next. They may come in any order."""
    order = sorted(trains, key=lambda train: train.start_s)
    starts_s = [*(train.start_s for train in order), math.inf]
    ends_s = [-math.inf, *(train.end_s for train in order)]
    return [
        (ends_s[bisect_left(starts_s, train.start_s)], starts_s[bisect_right(starts_s, train.start_s)])
        for train in trains
    ]
