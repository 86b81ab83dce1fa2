"""One trial's recording: its alignment to the stimulus, its measures, and its file."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from stimloop.daemon.study.schema import Study
from stimloop.firmware_bridge.stimulus import Sine, Stimulus, Train
from stimloop.models.arrays import Floats
from stimloop.models.problem import Measure
from stimloop.models.signals import evoked, heart
from stimloop.models.signals.trace import Trace, Unusable
from stimloop.service.errors import StorageError

FORMAT_VERSION = 1
EARLY_S, LATE_S = 0.5, 0.8  # before and after a train was sent, for its artefacts
FEW_PULSES = 5  # with fewer, a heartbeat or a twitch can pass for their artefacts
RINGING_S = 0.05  # after a pulse, for its artefact and its response
CLEAR = 8  # times the usual step between samples, for an artefact to count as found


class Cut(NamedTuple):
    samples_uv: NDArray[np.float32]  # one row for each channel
    rate_hz: float
    full_scale_uv: float | None
    start_s: float  # of the train
    aligned: bool  # to a sample, and not only by the host's clock


def pulse_times_s(train: Stimulus) -> Floats:
    """From the train's start. A sham and a sine have none."""
    if isinstance(train, Sine):
        return np.empty(0)
    delay_us = min((channel.delay_us for channel in train.channels), default=0)
    count = train.pulse_count if train.channels else 0
    return np.asarray(np.arange(count) * (1e3 / train.frequency_millihz) + delay_us / 1e6)


def cathodic(train: Train, pulses_s: Floats) -> Floats:
    return pulses_s[not train.cathodic_first :: 2] if train.alternating else pulses_s


def pulse_length_s(train: Stimulus) -> float:
    if isinstance(train, Sine):
        return 0.0
    delays_us = [channel.delay_us for channel in train.channels] or [0]
    return (max(delays_us) - min(delays_us) + train.pulse_us) / 1e6


def align(
    samples_uv: NDArray[np.float32], rate_hz: float, sent_s: float, train: Stimulus, ecg_channel: int | None
) -> float | None:
    """When a train began, by its artefacts, for a recorder that was not told."""
    pulses = np.round(pulse_times_s(train) * rate_hz).astype(int)
    starts = np.arange(max(1, round((sent_s - EARLY_S) * rate_hz)), round((sent_s + LATE_S) * rate_hz))
    if not len(pulses):
        return sent_s
    few = len(pulses) < FEW_PULSES
    if few and ecg_channel:
        samples_uv = np.delete(samples_uv, ecg_channel - 1, axis=0)
    # The first pulses and the last, so that a shift by whole periods scores less.
    places = starts[:, None] + np.unique([*pulses[:8], *pulses[-8:]])
    steps = np.nan_to_num(np.abs(samples_uv[:, places] - samples_uv[:, places - 1])).mean(axis=2)
    clarity = (steps / np.maximum(np.median(steps, axis=1, keepdims=True), 1e-9)).max(axis=0, initial=0)
    if clarity.max() < CLEAR:
        return None
    best, width = int(clarity.argmax()), round(pulse_length_s(train) * rate_hz) + 1
    elsewhere = np.abs(starts - starts[best]) > pulses[-1] - pulses[0] + width + RINGING_S * rate_hz
    if few and (clarity[elsewhere] > max(CLEAR, clarity[best] / 2)).any():  # either could be the artefact
        return None
    near = np.arange(max(0, best - width), best + 1)  # the largest step may be a later edge of the pulse
    return float(starts[near[np.argmax(clarity[near] > 0.4 * clarity[best])]] / rate_hz)


def measure(study: Study, cut: Cut, train: Stimulus) -> tuple[dict[str, float], list[str]]:
    """The measures that the recording gives, and the reason for each that it does not."""
    values, failures = {}, []
    for name, spec in study.measures().items():
        if spec.recorded:
            row: Any = cut.samples_uv[(spec.channel or study.recording.ecg_channel or 1) - 1]
            try:
                values[name] = float(_one(spec, Trace(row, cut.rate_hz, cut.full_scale_uv), cut, train))
            except ValueError as error:
                failures.append(f"{name}: {error}")
    return values, failures


def _one(spec: Measure, trace: Trace, cut: Cut, train: Stimulus) -> float:
    pulses_s, pulse_s = cut.start_s + pulse_times_s(train), pulse_length_s(train)
    if spec.evoked is None or isinstance(train, Sine):
        known_s, end_s = pulses_s if cut.aligned else pulses_s[:0], cut.start_s + train.duration_us / 1e6
        return heart.change(trace, known_s, pulse_s, cut.start_s, end_s, spec.heart_rate).change_bpm
    if not cut.aligned:
        raise Unusable("not aligned: no stimulus artefact shows when the train began, or a gap is near it")
    if not train.channels:  # a sham is measured where the pulses would have been
        pulses_s = cut.start_s + np.arange(train.pulse_count) * 1e3 / train.frequency_millihz
    cathodic_s = cathodic(train, pulses_s)
    size = (evoked.ecap if spec.kind == "ecap" else evoked.emg)(trace, cathodic_s, pulse_s, spec.evoked)
    current_ua = sum(channel.peak_na for channel in train.channels) / 1000
    return size.peak_to_peak / ((current_ua or math.inf) if spec.per_current else 1)


def load(path: Path) -> tuple[Cut, Stimulus]:
    try:
        with path.open("rb") as file, np.load(file) as saved:
            if saved["version"] != FORMAT_VERSION:
                raise ValueError(f"it is of version {saved['version']}; upgrade stimloop")
            cut = Cut(saved["samples_uv"], *(saved[name].item() for name in Cut._fields[1:]))
            train = msgspec.json.decode(saved["train"].item(), type=Stimulus)
    except (OSError, ValueError, EOFError, KeyError, BadZipFile) as error:
        raise StorageError(f"{path} cannot be read ({error})") from None
    return cut._replace(full_scale_uv=None) if math.isnan(cut.full_scale_uv or 0) else cut, train


def save(path: Path, cut: Cut, train: Stimulus) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            fields: dict[str, Any] = cut._asdict() | {"full_scale_uv": cut.full_scale_uv or np.nan}
            np.savez(file, version=FORMAT_VERSION, train=msgspec.json.encode(train).decode(), **fields)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise StorageError(f"{path}: cannot keep the recording ({error.strerror}); check the disk") from None
