"""One column of a CSV file, as a channel."""

import re
from pathlib import Path

import numpy as np

from stimloop.daemon.tables.reading import heading, read_array
from stimloop.daemon.tables.recording_files.channel import MAX_SAMPLES, Channel, Run, voltage_unit
from stimloop.models.arrays import Bools, Floats, Ints
from stimloop.models.signals.trace import Trace
from stimloop.service.errors import Refusal

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


def column(path: Path, name: str, time: str | None, rate_hz: float | None) -> Channel:
    unit = voltage_unit(_last_word(name)) or ""
    if rate_hz:
        lines, table = _rows(path, [name])
        # With no clock, an empty row may be a lost sample, and skipping it would shift all that follow.
        if len(skips := np.flatnonzero(np.diff(lines) > 1)):
            line = lines[skips[0]] + 1
            raise Refusal(f"{path}, line {line}: this row holds no sample; delete it, or write NaN for a gap")
        return Channel([Run.of(Trace(table[:, 0], rate_hz), 0.0)], unit)
    time = time or "time_s"
    if (scale := SECONDS.get(_last_word(time))) is None:
        raise Refusal(
            f"{path}: the name {time} must end in its unit, s, ms or us; rename it, or give --rate-hz"
        )
    lines, table = _rows(path, [time, name])
    times, samples = table.T
    slots, step_s = _slots(path, lines, times * scale)
    filled = np.full(slots[-1] + 1, np.nan)
    filled[slots] = samples
    return Channel([Run.of(Trace(filled, 1 / step_s), float(times[0] * scale))], unit)


def _rows(path: Path, names: list[str]) -> tuple[Ints, Floats]:
    lines, table = read_array(path, names)
    if len(lines) < 2:
        raise Refusal(f"{path}: there are under two rows of samples; export the recording again")
    return lines, table


def _slots(path: Path, lines: Ints, times_s: Floats) -> tuple[Ints, float]:
    """Each row's place on an even clock, and the clock's step. Rows that are missing become a gap."""

    def refuse(bad: Bools, what: str) -> None:
        if bad.any():
            raise Refusal(f"{path}, line {lines[int(bad.argmax())]}: {what}")

    refuse(np.isnan(times_s), "the time is missing; fill it in")
    steps_s = np.diff(times_s)
    refuse(
        np.append(False, steps_s <= 0), "the time does not rise; keep one sweep, in order, with more decimals"
    )
    usual_s = steps_s[steps_s < 1.5 * np.median(steps_s)].mean()
    slots = np.append(0, np.cumsum(np.maximum(np.rint(steps_s / usual_s), 1)))
    refuse(slots > MAX_SAMPLES, f"the time jumps past the limit of {MAX_SAMPLES:,} samples; mend it")
    step_s = float((times_s[-1] - times_s[0]) / slots[-1])
    uneven = np.abs(times_s - times_s[0] - slots * step_s) > 0.5 * step_s
    refuse(uneven, "the times are not evenly spaced; resample, or give --rate-hz if they are only rounded")
    return slots.astype(np.int64), step_s


def _last_word(name: str) -> str:
    return re.split("[_/]", heading(name.replace("-", "")))[-1]  # with its hyphen, I-V would be in volts
