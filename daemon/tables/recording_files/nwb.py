"""The time series, intervals and events of an NWB file, through pynwb."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stimloop.daemon.tables.recording_files.channel import (
    Channel,
    Contents,
    Events,
    Run,
    event_name,
    named,
    timed_runs,
)
from stimloop.models.arrays import Floats


def nwb(path: Path, closing: ExitStack) -> Contents:
    from pynwb import NWBHDF5IO, TimeSeries
    from pynwb.ecephys import SpikeEventSeries
    from pynwb.misc import AnnotationSeries, IntervalSeries

    file = closing.enter_context(NWBHDF5IO(path, "r")).read()
    series = [each for each in file.objects.values() if isinstance(each, TimeSeries)]
    series.sort(key=lambda each: (each.name, each.parent.name))
    channels = []
    for each in series:
        if isinstance(each, AnnotationSeries | IntervalSeries | SpikeEventSeries):
            continue
        if each.data.ndim == 1:
            channels.append((each.name, partial(_channel, each, None)))
        elif each.data.ndim == 2:
            channels += [(f"{each.name}/{i}", partial(_channel, each, i)) for i in range(each.data.shape[1])]

    def events() -> Events:
        for name, table in file.intervals.items():
            yield from ((name, time_s) for time_s in table["start_time"][:])
        for name, table in getattr(file, "events", {}).items():  # from NWB 2.10
            yield from ((name, time_s) for time_s in table["timestamp"][:])
        for each in series:
            if isinstance(each, AnnotationSeries):
                names = (event_name(each.name, text) for text in each.data[:])
                yield from zip(names, each.timestamps[:], strict=True)
            elif isinstance(each, IntervalSeries):
                yield from ((each.name, time_s) for time_s in each.timestamps[:][each.data[:] > 0])

    return Contents(named(channels), events)


def _channel(series: Any, column: int | None) -> Channel:
    gain, count = float(series.conversion), len(series.data)
    if getattr(series, "channel_conversion", None) is not None:
        gain *= float(series.channel_conversion[column or 0])

    def read(start: int, stop: int) -> Floats:
        stored = series.data[start:stop] if column is None else series.data[start:stop, column]
        return np.asarray(stored, np.float64) * gain + float(series.offset)

    fault = ""
    # An ElectricalSeries is in volts by definition, so a writer who gave no conversion has still said volts.
    if series.data.dtype.kind in "iu" and gain == 1 and series.unit == "volts":
        fault = "it holds whole numbers with no conversion to volts"
    if (times_s := series.timestamps) is None:
        return Channel(
            [Run(float(series.starting_time), float(series.rate), count, read)], series.unit, fault
        )
    if len(times_s) != count or count < 2:
        raise ValueError(f"{series.name} has {len(times_s)} timestamps for {count} samples")
    steps_s = np.diff(times_s[:10_000])
    rate_hz = 1 / steps_s[steps_s < 1.5 * np.median(steps_s)].mean()
    runs = timed_runs(times_s.__getitem__, count, float(rate_hz), read, drift=0.001)
    return Channel(runs, series.unit, fault, jitter_s=0.6 / rate_hz)
