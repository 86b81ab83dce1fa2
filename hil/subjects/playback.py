"""What an amplifier records from a fitted subject, on the channels that the study names."""

import math
from pathlib import Path

import numpy as np

from stimloop.hil.output import Off, On
from stimloop.hil.subjects.animal import RECOVERY_S, Animal, Dose
from stimloop.hil.subjects.fitted import Fitted, evoked_size_uv, stored_model, sweep
from stimloop.hil.subjects.physiology import RATE_HZ, Physiology
from stimloop.hil.waveform import Waveform
from stimloop.models.arrays import Floats
from stimloop.models.measures.recorded import EvokedSize, HeartRateChange
from stimloop.models.space.axes import Space

PIG_BPM = 115  # a faster heart has a shorter beat


class Playback(Physiology):
    def __init__(self, fitted: Fitted, seed: int) -> None:
        study, animal = fitted.study, Animal(seed)
        animal.resting_bpm = fitted.model.resting_bpm or animal.resting_bpm
        ecg = study.recording.ecg_channel
        channels = max(study.channels, default=1)
        super().__init__(animal, channels, ecg, beat_scale=min(1.0, PIG_BPM / animal.resting_bpm))
        self._fitted, self._course = fitted, (np.zeros(1), np.zeros(1))
        fitted.mean(np.array([axis.levels[0] for axis in fitted.space.axis_of]))  # compiles before any train

    @classmethod
    def load(cls, path: Path, seed: int) -> "Playback":
        return cls(Fitted(stored_model(path)), seed)

    def _pull_heart(self, edge: On | Off) -> None:
        fitted = self._fitted
        hearts = [each for each in fitted.study.recorded().items() if isinstance(each[1], HeartRateChange)]
        if isinstance(edge, Off) or not hearts or not edge.waveform.phases:
            return
        (name, spec), setting = hearts[0], setting_of(fitted.space, edge.waveform)
        until_s = (spec.window().span_s or (0, edge.duration_us / 1e6))[1]
        level = np.array([0, until_s]), np.full(2, fitted.mean(setting, name))
        times_s, change_bpm = fitted.trace(setting, name) or level
        self._course = edge.at_ns / 1e9 + times_s, change_bpm * fitted.gain(self.animal.rng)

    def _change_bpm(self, time_s: float) -> float:
        times_s, change_bpm = self._course
        fading = math.exp(-max(time_s - times_s[-1], 0) / RECOVERY_S)
        return float(np.interp(time_s, times_s, change_bpm, left=0)) * fading

    def _aftermaths(self, edge: On) -> tuple[Floats, Floats]:
        fitted, phases = self._fitted, edge.waveform.phases
        if not phases:
            return np.zeros((1, self.channels)), np.zeros((1, self.channels))
        setting, waves = setting_of(fitted.space, edge.waveform), []
        pulse_s = (max(each.end_us for each in phases) - min(each.start_us for each in phases)) / 1e6
        current_ua = sum({each.electrode: abs(each.current_na) for each in phases}.values()) / 1000
        for name, spec in fitted.study.measures().items():
            if not (isinstance(spec, EvokedSize) and spec.channel):
                continue
            if trace := fitted.trace(setting, name):
                wave = sweep(*trace)
            else:
                size_uv = fitted.mean(setting, name) * (current_ua if spec.per_current else 1)
                wave = size_uv * _unit_wave(spec, pulse_s)
            waves.append((spec.channel - 1, wave * max(0.0, fitted.gain(self.animal.rng))))
        # A recorder that is not told when a train began finds it by this.
        artefact = np.full((max(1, int(pulse_s * RATE_HZ)), self.channels), min(2 * current_ua, 5000))
        cathodic = np.zeros((max([len(artefact), *(len(wave) for _, wave in waves)]), self.channels))
        for column, wave in waves:
            cathodic[: len(wave), column] += wave
        cathodic[: len(artefact)] = -artefact
        return cathodic, artefact


def _unit_wave(spec: EvokedSize, pulse_s: float) -> Floats:
    """A peak and a trough in the measure's window, which it reads as 1 µV."""
    low_s, high_s = (ms / 1000 for ms in spec.rule.span_ms)
    times_s = np.arange(0, 3 * high_s, 1 / RATE_HZ)
    x = (times_s - (max(low_s, pulse_s) + high_s) / 2) / ((high_s - low_s) / 8)
    wave = sweep(times_s, -x * np.exp(-(x**2) / 2))
    return wave / (evoked_size_uv(spec, wave, pulse_s) or math.inf)


def setting_of(space: Space, waveform: Waveform) -> Floats:
    """The study's setting that is nearest to what was emitted."""
    dose, count = Dose.of(waveform), len(waveform.periods_us)
    emitted = {
        "electrode": dose.electrode,
        "current_ua": dose.current_ua,
        "pulse_width_us": dose.width_us,
        "frequency_hz": dose.frequency_hz,
        "pulse_count": count,
        **{f"current_ua_{each.electrode}": abs(each.current_na) / 1000 for each in waveform.phases},
    }
    setting = []
    for name, axis in zip(space.names, space.axis_of, strict=True):
        if name == "train_duration_ms":  # it was cut down to whole periods
            at = np.searchsorted(axis.levels, 999.9 * dose.duration_s * (count > 1))
            setting.append(axis.levels[min(int(at), len(axis.levels) - 1)])
        else:
            setting.append(
                axis.levels[np.abs(axis.levels - emitted[name]).argmin()] if name in emitted else 0
            )
    return np.array(setting, float)
