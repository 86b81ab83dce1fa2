"""The nerve measures on real recordings, and the time that each signal measure takes.

STIMLOOP_DATA=FOLDER python -m benchmarks.signals
"""

import csv
import os
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stimloop.daemon.tables.recording_files import read
from stimloop.models.arrays import Floats
from stimloop.models.signals import evoked, heart
from stimloop.models.signals.trace import Trace
from stimloop.models.signals.windows import Evoked, HeartRate

PULSE_S = 0.0005


def column(path: Path, name: str) -> Floats:
    with path.open() as file:
        return np.array([float(row[name]) for row in csv.DictReader(file)])


def add_train(trace: Trace, pulses_s: Floats, height: float, tail_s: float, alternate: bool) -> None:
    """Square pulses with exponential tails, each sample being the mean over its own time."""
    index = (pulses_s * trace.rate_hz).astype(int)[:, None] + np.arange(
        round(12 * tail_s * trace.rate_hz) + 3
    )

    def area(t_s: Floats) -> Floats:
        return np.asarray(
            np.clip(t_s, 0, PULSE_S) - tail_s * np.expm1(-np.maximum(t_s - PULSE_S, 0) / tail_s)
        )

    since_s = index / trace.rate_hz - pulses_s[:, None]
    waves = height * trace.rate_hz * (area(since_s + 1 / trace.rate_hz) - area(since_s))
    waves[1::2] *= -1 if alternate else 1
    inside = index < len(trace.samples)
    np.add.at(trace.samples, index[inside], waves[inside])


def cut(trace: Trace, start_s: float, end_s: float) -> Trace:
    return trace._replace(
        samples=trace.samples[round(start_s * trace.rate_hz) : round(end_s * trace.rate_hz)]
    )


def nerves(data: Path) -> Iterator[tuple[str, evoked.Size, float, float]]:
    """Each waveform's measure, then its raw peak-to-peak and latency, which are what its source lists.

    The sources give no pulse lengths. These are where the artefact's last edge ends.
    """

    def both(name: str, trace: Trace, onset_s: float, pulse_s: float, *window_ms: float) -> Any:
        low_ms, high_ms = window_ms
        raw = cut(trace, onset_s + low_ms / 1000, onset_s + high_ms / 1000 + 1 / trace.rate_hz).samples
        size = evoked.ecap(trace, [onset_s], pulse_s, Evoked(window_ms=(low_ms, high_ms)))
        return name, size, float(np.ptp(raw)), low_ms + 1000 * int(raw.argmin()) / trace.rate_hz

    for group, *settings in (("myelinated", 0.00011, 0.16, 2), ("unmyelinated", 0.0004, 2.5, 35)):
        for name in (f"{group}_11mm_ch{contact}_uV" for contact in (1, 2, 3)):
            yield both(
                name, read(data / "rat_vagus_cnap/waveforms.csv", name, "time_ms").trace, 0.01, *settings
            )
    path = data / "pig_vagus_ecap/waveforms.csv"
    with path.open() as file:
        names = np.array([row["record"] for row in csv.DictReader(file)])
    difference = column(path, "ch4_uV") - column(path, "ch1_uV")
    for name in dict.fromkeys(names):
        yield both(str(name), Trace(difference[names == name], 24_000), 0.001, 0.0006, 1, 8)


def synthetic_ecg(
    beats_s: Floats, length_s: float, rate_hz: float, qrs_s: float, noise: float = 0.02, qrs: Any = 1.0
) -> Trace:
    """Gaussian P, R, S and T waves. `qrs_s` is the R wave's SD, and `qrs` its height, or each beat's."""
    samples = np.random.default_rng(0).normal(0, noise, round(length_s * rate_hz))
    index = np.rint(beats_s * rate_hz).astype(int)[:, None] + np.arange(
        -round(22 * qrs_s * rate_hz), round(40 * qrs_s * rate_hz)
    )
    t = (index / rate_hz - beats_s[:, None]) / qrs_s
    p, r, s, repolarised = (
        np.exp(-(((t - at) / sd) ** 2) / 2) for at, sd in ((-14, 2), (0, 1), (2.5, 1), (22, 4))
    )
    waves = 0.15 * p + np.reshape(qrs, (-1, 1)) * (r - 0.25 * s) + 0.35 * repolarised
    inside = (index >= 0) & (index < len(samples))
    np.add.at(samples, index[inside], waves[inside])
    return Trace(samples, rate_hz)


def timings_ms() -> dict[str, float]:
    """Median CPU time. A trial is 10 s of baseline and a 5 s train of 20 Hz, at 30 kHz."""
    pulses_s, beats_s = 10 + np.arange(100) / 20, np.arange(0.3, 15, 0.7)
    fast, slow = (synthetic_ecg(beats_s, 15, rate_hz, 0.009) for rate_hz in (30_000, 1000))
    for trace in (fast, slow):
        add_train(trace, pulses_s, 20, 0.002, alternate=True)
    fast, live = fast._replace(samples=fast.samples.astype(np.float32)), cut(slow, 9, 15)
    reference, spec = heart.resting(cut(slow, 0, 5)), Evoked(fibre="b", distance_mm=40)
    calls: dict[str, Callable[[], object]] = {
        "heart rate": lambda: heart.change(fast, pulses_s, PULSE_S, 10, 15, HeartRate()),
        "ecap": lambda: evoked.ecap(fast, pulses_s, PULSE_S, spec),
        "emg": lambda: evoked.emg(fast, pulses_s, PULSE_S, spec),
        "live pulse, 6 s at 1 kHz": lambda: heart.pulse(live, pulses_s - 9, PULSE_S, reference),
    }
    return {
        name: 1000 * float(np.median(timeit.Timer(call, timer=time.process_time).repeat(50, 1)))
        for name, call in calls.items()
    }


def main() -> None:
    data = Path(os.environ["STIMLOOP_DATA"])
    for name, size, raw_uv, raw_ms in nerves(data):
        raw = f"raw {raw_uv:.1f} at {raw_ms:.2f}"
        print(f"{name}: {size.peak_to_peak:.1f} µV at {size.latency_ms:.2f} ms; {raw}")
    for name, time_ms in timings_ms().items():
        print(f"{name}: {time_ms:.2f} ms of CPU")


if __name__ == "__main__":
    main()
