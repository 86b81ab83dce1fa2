"""One channel of a CSV, WFDB or EDF file."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop.daemon.tables.reading import read_array
from stimloop.models.arrays import Bools, Floats, Ints
from stimloop.models.signals.trace import Trace
from stimloop.service.errors import Refusal
from stimloop.service.settings import suggest

MAX_SAMPLES = 50_000_000  # in all of a WFDB or EDF file's channels
MICROVOLTS = {"V": 1e6, "mV": 1e3, "uV": 1.0}
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


class Channel(NamedTuple):
    trace: Trace
    unit: str | None  # a key of MICROVOLTS, if the file states one
    first_s: float = 0.0  # the first sample's time on the file's own clock


def read(
    path: Path, name: str | None = None, time: str | None = None, rate_hz: float | None = None
) -> Channel:
    """A CSV file needs the channel's name, and either a time column or a rate."""
    if not path.is_file():
        raise Refusal(f"{path}: there is no such file")
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return _csv(path, name, time, rate_hz)
    if suffix not in (".hea", ".edf"):
        raise Refusal(f"{path}: give a .csv, .tsv, .txt or .edf file, or a WFDB record's .hea file")
    if time or rate_hz:
        raise Refusal(f"{path}: the file states its own rate; leave out --time and --rate-hz")
    return _wfdb(path, name) if suffix == ".hea" else _edf(path, name)


def _csv(path: Path, name: str | None, time: str | None, rate_hz: float | None) -> Channel:
    if name is None:
        raise Refusal(f"{path}: name the signal's column with --channel")
    unit = _unit(_last_word(name))
    if rate_hz:
        lines, table = _rows(path, [name])
        # With no clock, an empty row may be a lost sample, and skipping it would shift all that follow.
        if len(skips := np.flatnonzero(np.diff(lines) > 1)):
            line = lines[skips[0]] + 1
            raise Refusal(f"{path}, line {line}: this row holds no sample; delete it, or write NaN for a gap")
        return Channel(Trace(table[:, 0], rate_hz), unit)
    time = time or "time_s"
    if (scale := SECONDS.get(_last_word(time).lower())) is None:
        raise Refusal(
            f"{path}: the name {time} must end in its unit, s, ms or us; rename it, or give --rate-hz"
        )
    lines, table = _rows(path, [time, name])
    times, samples = table.T
    slots, step_s = _slots(path, lines, times * scale)
    filled = np.full(slots[-1] + 1, np.nan)
    filled[slots] = samples
    return Channel(Trace(filled, 1 / step_s), unit, float(times[0] * scale))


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


def _wfdb(path: Path, name: str | None) -> Channel:
    with _reader(path, "WFDB"):
        import wfdb

        stem = path.absolute().with_suffix("")  # absolute, so that it is never taken for an address
        header = wfdb.read_header(stem)
        if not hasattr(header, "signals") or header.n_frames is None:
            raise Refusal(f"{path}: give a single-segment record whose header states its length")
        _check_size(path, header.n_frames * sum(each.samples_per_frame or 1 for each in header.signals))
        index = _choose(path, name, [each.name or str(i) for i, each in enumerate(header.signals)])
        signals = wfdb.read_record(stem, layout="expanded", channels=[index]).signals
        trace = Trace(signals.values[0], float(header.fs * signals.samples_per_frame[0]))
        # The reader fills in mV where a header states nothing, even for an uncalibrated signal.
        unit = header.signals[index].units
        return Channel(trace, _unit(unit) if f"/{unit}" in path.read_text(errors="replace") else None)


def _edf(path: Path, name: str | None) -> Channel:
    _check_size(path, path.stat().st_size // 2)
    with _reader(path, "EDF"):
        import edfio

        edf = edfio.read_edf(path, header_encoding="latin-1")
        if not edf.is_continuous:
            raise Refusal(f"{path}: the recording has breaks (EDF+D); export one continuous part")
        signal = edf.signals[_choose(path, name, list(edf.labels))]
        trace = Trace(np.asarray(signal.data, dtype=np.float64), float(signal.sampling_frequency))
        return Channel(trace, _unit(signal.physical_dimension))


@contextmanager
def _reader(path: Path, kind: str) -> Iterator[None]:
    """The readers fail in many ways on a damaged file, and only warn of a truncated one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            yield
    except Refusal:
        raise
    except ImportError as error:
        raise Refusal(f"{path}: {error}; install stimloop with its files extra") from None
    except Exception as error:
        raise Refusal(f"{path}: not readable as {kind} ({error}); copy or export it again") from None


def _choose(path: Path, name: str | None, names: list[str]) -> int:
    if name is None:
        if len(names) != 1:
            raise Refusal(f"{path}: choose a channel with --channel: {', '.join(names) or 'there are none'}")
        return 0
    if (count := names.count(name)) != 1:
        hint = "rename one" if count else suggest(name, names)
        raise Refusal(f"{path}: {count or 'no'} channels are named {name}; {hint}")
    return names.index(name)


def _check_size(path: Path, samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise Refusal(f"{path}: over the limit of {MAX_SAMPLES:,} samples; export a shorter part")


def _last_word(name: str) -> str:
    return re.split(r"[\s_(\[/]+", _ascii_micro(name).rstrip(" )]"))[-1]


def _unit(text: str) -> str | None:
    return next((unit for unit in MICROVOLTS if unit.lower() == _ascii_micro(text).strip().lower()), None)


def _ascii_micro(text: str) -> str:
    return text.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
