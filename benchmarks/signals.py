"""The signal measures on real recordings, and the time that they take.

STIMLOOP_DATA=FOLDER python -m benchmarks.signals
"""

import csv
import os
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stimloop.daemon.tables.recording_files import read
from stimloop.models.arrays import Floats
from stimloop.models.signals import evoked, heart
from stimloop.models.signals.trace import Trace, Unusable
from stimloop.models.signals.windows import Evoked, HeartRate

PULSE_S = 0.0005
TOLERANCES_S = {"ecg_mitbih": 0.15, "ecg_animal": 0.025}


def column(path: Path, name: str) -> Floats:
    with path.open() as file:
        return np.array([float(row[name]) for row in csv.DictReader(file)])


def records(folder: Path) -> Iterator[tuple[str, Trace, Floats]]:
    for header in sorted(folder.glob("*.hea")):
        trace = read(header).trace
        yield header.stem, trace, column(folder / f"{header.stem}_beats.csv", "sample_index") / trace.rate_hz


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


def stimulated(trace: Trace, seed: int = 0) -> tuple[Trace, Floats]:
    """A 5 s train in every 10 s: 2-50 Hz, 5-30 times the QRS, with a time constant of 1-3 ms."""
    rng, trace = np.random.default_rng(seed), trace._replace(samples=trace.samples.copy())
    block = round(2 * trace.rate_hz)
    qrs = np.median(np.ptp(trace.samples[: len(trace.samples) // block * block].reshape(-1, block), axis=1))
    trains = []
    for start_s in np.arange(4, len(trace.samples) / trace.rate_hz - 6, 10):
        trains.append(start_s + rng.random() + np.arange(0, 5, 1 / rng.choice([2, 5, 10, 20, 30, 50])))
        add_train(trace, trains[-1], qrs * rng.uniform(5, 30), rng.uniform(0.001, 0.003), rng.random() < 0.5)
    return trace, np.concatenate(trains)


def matches(found_s: Floats, true_s: Floats, tolerance_s: float, gaps: bool = False) -> Floats:
    """Hits, false beats and missed beats. With `gaps`, unannotated stretches are left out."""
    if gaps:
        edges_s = np.concatenate([[-np.inf], true_s, [np.inf]])
        after = np.searchsorted(edges_s, found_s)
        ends_s = np.array([found_s - edges_s[after - 1], edges_s[after] - found_s])
        annotated = ends_s.sum(axis=0) <= 2 * np.median(np.diff(true_s))
        found_s = found_s[annotated | (ends_s.min(axis=0) <= tolerance_s)]
    nearest = np.searchsorted((true_s[1:] + true_s[:-1]) / 2, found_s)
    hits = len(set(nearest[np.abs(true_s[nearest] - found_s) <= tolerance_s]))
    return np.array([hits, len(found_s) - hits, len(true_s) - hits], float)


def f1(counts: Floats) -> float:
    return float(2 * counts[0] / (counts[0] + counts.sum()))


def beat_counts(folder: Path) -> dict[str, dict[str, Floats]]:
    counts: dict[str, dict[str, Floats]] = {"clean": {}, "pulses given": {}, "pulses not given": {}}
    for seed, (name, trace, true_s) in enumerate(records(folder)):
        dirty, pulses_s = stimulated(trace, seed)
        found = heart.beats_s(trace), heart.beats_s(dirty, pulses_s, PULSE_S), heart.beats_s(dirty)
        for case, found_s in zip(counts.values(), found, strict=True):
            case[name] = matches(found_s, true_s, TOLERANCES_S[folder.name], folder.name == "ecg_animal")
    return counts


def cut(trace: Trace, start_s: float, end_s: float) -> Trace:
    return trace._replace(
        samples=trace.samples[round(start_s * trace.rate_hz) : round(end_s * trace.rate_hz)]
    )


def without_qrs(trace: Trace, beats_s: Floats) -> Trace:
    """A heart block: a line in place of each QRS complex, and the P and T waves left as they are."""
    half = round(min(0.14 * float(np.median(np.diff(beats_s))), 0.12) * trace.rate_hz)
    every, keep = np.arange(len(trace.samples)), np.ones(len(trace.samples), bool)
    keep.put(
        np.rint(beats_s * trace.rate_hz).astype(int)[:, None] + np.arange(-half, half + 1), False, "clip"
    )
    return trace._replace(samples=np.interp(every, every[keep], trace.samples[keep]))


def trial_counts(trace: Trace, true_s: Floats, seed: int, every_s: float = 10) -> Counter[str]:
    """Trials of 4 s of rest and a train, through `change`, and through `pulse` with and without the QRS."""
    (dirty, pulses_s), (blocked, _) = stimulated(trace, seed), stimulated(without_qrs(trace, true_s), seed)
    usual_s, counts = float(np.median(np.diff(true_s))), Counter[str]()
    for start_s in np.arange(0, len(trace.samples) / trace.rate_hz - 10, every_s):
        own_s = true_s[(true_s >= start_s) & (true_s < start_s + 10)] - start_s
        if np.diff(own_s, prepend=0, append=10).max() > 2 * usual_s:
            continue  # unannotated, or a true pause
        counts["trials"] += 1
        train_s = pulses_s[(pulses_s >= start_s) & (pulses_s < start_s + 10)] - start_s
        try:
            reference = heart.resting(cut(dirty, start_s, start_s + 4))
            for end_s in np.arange(6, 10.1, 0.5):
                live, still = (
                    heart.pulse(
                        cut(t, start_s + end_s - 6, start_s + end_s), train_s - end_s + 6, PULSE_S, reference
                    )
                    for t in (dirty, blocked)
                )
                counts["looks"] += 1
                counts["false pauses"] += int(live.silent_s > end_s - own_s[own_s < end_s][-1] + 2 * usual_s)
                counts["blocks taken for a rhythm"] += still.bpm > 0.5 * reference.bpm
            result = heart.change(cut(dirty, start_s, start_s + 10), train_s, PULSE_S, 4, 10, HeartRate(4))
        except Unusable:
            counts["refused"] += 1
            continue
        true_bpm = heart.mean_bpm(own_s, 4, 10) - heart.mean_bpm(own_s, 0, 4)
        counts["changes off by over 2 bpm"] += abs(result.change_bpm - true_bpm) > 2
    return counts


def paced_change_bpm(folder: Path) -> tuple[float, float]:
    """Measured, and from the beat file. The stimulus is light, which leaves no artefact."""
    start_s, end_s = 9.6, 39.14
    trace, true_s = (
        read(folder / "mouse_122.csv", "ecg_au").trace,
        column(folder / "mouse_122_beats.csv", "time_s"),
    )
    before_s, during_s = true_s[true_s < start_s], true_s[(true_s >= start_s) & (true_s < end_s)]
    result = heart.change(trace, (), 0, start_s, end_s, HeartRate(baseline_s=start_s))
    return result.change_bpm, float(60 / np.diff(during_s).mean() - 60 / np.diff(before_s).mean())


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
    for name in TOLERANCES_S:
        for case, counts in beat_counts(data / name).items():
            worst = min(counts, key=lambda record: f1(counts[record]))
            total = f1(np.sum(list(counts.values()), axis=0))
            print(f"{name}, {case}: F1 {total:.4f}; worst {f1(counts[worst]):.3f} ({worst})")
        trials = [trial_counts(*record[1:], seed) for seed, record in enumerate(records(data / name))]
        print(f"{name}: {dict(sum(trials, Counter[str]()))}")
    print(
        "ecg_mouse_paced: {:+.2f} bpm; beat file {:+.2f}".format(*paced_change_bpm(data / "ecg_mouse_paced"))
    )
    for name, size, raw_uv, raw_ms in nerves(data):
        raw = f"raw {raw_uv:.1f} at {raw_ms:.2f}"
        print(f"{name}: {size.peak_to_peak:.1f} µV at {size.latency_ms:.2f} ms; {raw}")
    for name, time_ms in timings_ms().items():
        print(f"{name}: {time_ms:.2f} ms of CPU")


if __name__ == "__main__":
    main()
