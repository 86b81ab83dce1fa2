"""XDF, as Lab Streaming Layer's recorder writes it, through pyxdf."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import find_peaks

from stimloop.daemon.tables.recording_files.channel import (
    Channel,
    Contents,
    Events,
    event_name,
    named,
    timed_runs,
)
from stimloop.models.arrays import Floats

JITTER_S = 0.001  # what may remain of a timestamp's error after smoothing


def xdf(path: Path, _: ExitStack) -> Contents:
    import pyxdf

    def headers_only(values: Any, stamps: Any, stream: Any, _: int) -> Any:
        return values[:0], stamps[:0], stream

    options = {"synchronize_clocks": False, "dejitter_timestamps": False}
    streams = [each["info"] for each in pyxdf.load_xdf(path, on_chunk=headers_only, **options)[0]]
    markers = [info for info in streams if info["channel_format"] == ["string"] or not _rate_hz(info)]
    channels = [
        (event_name(info["name"][0], label), partial(_channel, path, info, column, unit))
        for info in streams
        if info not in markers
        for column, (label, unit) in enumerate(_columns(info))
    ]

    def events() -> Events:
        for info in markers:
            values, times_s = _load(path, info, 0)
            yield from zip((event_name(info["name"][0], each[0]) for each in values), times_s, strict=True)

    return Contents(named(channels), events)


def _rate_hz(info: Any) -> float:
    return float(info["nominal_srate"][0])


def _columns(info: Any) -> list[tuple[str, str]]:
    """Each one's label and unit, which a stream need not give."""

    def first(node: Any, key: str) -> Any:
        return ((node or {}).get(key) or [None])[0]

    count = int(info["channel_count"][0])
    described = (first(first(info, "desc"), "channels") or {}).get("channel", [])
    if len(described) != count:
        described = [None] * count
    return [
        (first(each, "label") or str(i), first(each, "unit") or "") for i, each in enumerate(described, 1)
    ]


def _load(path: Path, info: Any, column: int) -> Any:
    import pyxdf

    def one_column(values: Any, stamps: Any, stream: Any, _: int) -> Any:
        return (values if isinstance(values, list) else values[:, [column]]), stamps, stream

    # Its own removal of jitter would spread a dropout of up to a second over the whole recording.
    (stream,), _ = pyxdf.load_xdf(path, [info["stream_id"]], on_chunk=one_column, dejitter_timestamps=False)
    return stream["time_series"], stream["time_stamps"]


def _channel(path: Path, info: Any, column: int, unit: str) -> Channel:
    values, times_s = _load(path, info, column)
    if len(times_s) < 2:
        return Channel([], unit)
    lag = max(1, min(round(_rate_hz(info)), len(times_s) // 8))
    step_s = float(np.median(times_s[lag:] - times_s[:-lag])) / lag
    line_s = np.arange(len(times_s)) * step_s
    times_s = line_s + _without_jitter(times_s - line_s, 4 * lag + 1)
    runs = timed_runs(
        times_s.take, len(times_s), 1 / step_s, lambda a, b: values[a:b, 0], drift=0.001, jitter_s=JITTER_S
    )
    return Channel(runs, unit, jitter_s=max(2 * JITTER_S, 0.6 * step_s))


def _without_jitter(late_s: Floats, width: int) -> Floats:
    """A running median leaves a dropout as a step, but leans towards it, so each side is then taken alone."""
    rough_s = median_filter(late_s, width, mode="nearest")
    least_s = max(JITTER_S, 6 * np.median(np.abs(late_s - rough_s)))
    steps = find_peaks(np.abs(np.diff(rough_s)), height=least_s, distance=max(1, width // 8))[0]
    parts = np.split(late_s, steps + 1)
    return np.concatenate([median_filter(part, min(width, len(part)), mode="reflect") for part in parts])
