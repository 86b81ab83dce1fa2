"""WFDB records, in one segment or several, through wfdb."""

import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from stimloop.daemon.tables.recording_files.channel import (
    MICROVOLTS,
    Channel,
    Contents,
    Run,
    named,
    voltage_unit,
)
from stimloop.models.arrays import Floats
from stimloop.service.errors import Refusal


class _Part(NamedTuple):
    """One signal of one segment."""

    path: Path
    header: Any
    column: int
    first_s: float


def record(path: Path, _: ExitStack) -> Contents:
    import wfdb

    top, first_s = wfdb.read_header(path.with_suffix("")), 0.0
    if top.n_frames is None and hasattr(top, "signals"):
        raise Refusal("its header does not state the record's length; add it to the first line")
    segments = [(each.name, each.n_frames) for each in getattr(top, "segments", ())]
    parts: dict[tuple[str, int], list[_Part]] = {}
    for stem, frames in segments or [(path.stem, top.n_frames)]:
        if frames and stem != "~":  # neither the layout nor a gap
            header = wfdb.read_header(path.parent / stem)
            if header.n_frames != frames:
                raise ValueError(f"segment {stem} has another length than the record gives it")
            names = [signal.name or str(i) for i, signal in enumerate(header.signals)]
            for i, name in enumerate(names):
                part = _Part(path.parent / stem, header, i, first_s)
                parts.setdefault((name, names[:i].count(name)), []).append(part)
        first_s += frames / top.fs
    return Contents(named((name, partial(_channel, each)) for (name, _), each in parts.items()))


def _channel(parts: list[_Part]) -> Channel:
    units, fault = [_stated_unit(part) for part in parts], ""
    volts = [voltage_unit(unit) for unit in units]
    scales = [MICROVOLTS[unit] / MICROVOLTS[volts[0]] if unit and volts[0] else 1.0 for unit in volts]
    if len(set(units)) > 1 and None in volts:
        fault = "its segments state different units"
    if any(part.header.signals[part.column].adc_gain is None for part in parts):
        fault = "its gain in the header is 0 or missing"
    return Channel(list(map(_run, parts, scales)), units[0], fault)


def _stated_unit(part: _Part) -> str:
    """wfdb fills in mV where a signal's own line states nothing."""
    text = Path(f"{part.path}.hea").read_text(encoding="utf-8", errors="replace")
    lines = [line.split() for line in text.splitlines() if line.strip() and not line.strip().startswith("#")]
    return "".join(lines[1 + part.column][2:3]).partition("/")[2]


def _run(part: _Part, scale: float) -> Run:
    import wfdb

    each = part.header.signals[part.column].samples_per_frame or 1

    def read(start: int, stop: int) -> Floats:
        warnings.simplefilter("error", UserWarning)  # it only warns of a short file
        frames = {"start": start // each, "stop": -(-stop // each)}
        data = wfdb.read_record(part.path, layout="expanded", channels=[part.column], **frames)
        samples: Floats = scale * data.signals.values[0]
        return samples[start % each :][: stop - start]

    return Run(part.first_s, float(part.header.fs * each), part.header.n_frames * each, read)
