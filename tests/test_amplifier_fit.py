"""Which amplifier settings a study refuses, and that its measures hold under those that it accepts."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import signal

from stimloop.daemon.study.amplifier_check import require_faithful
from stimloop.daemon.study.schema import Study
from stimloop.firmware_bridge.device import Amplifier, Lead
from stimloop.models.signals import evoked
from stimloop.models.signals.trace import Trace
from stimloop.service import settings
from stimloop.service.errors import Refusal

RATE_HZ = 30_000
ECG, NERVE = Lead(33, (), (33,)), Lead(34, (), (34,))
USUAL = Amplifier(0.1, 1.2, 7600, None, 1000, 1000, False, (ECG, NERVE))
STUDY = """
[parameters.current_ua]
low = 100
high = 1000
step = 100
[response]
kind = "{kind}"
channel = 2
evoked = {{ window_ms = {window_ms} }}
[stimulus]
electrode = 1
pulse_width_us = 250
frequency_hz = 10
pulse_count = 10
[recording]
ecg_channel = 1
"""


def study(window_ms, kind="ecap"):
    return settings.parse(STUDY.format(kind=kind, window_ms=list(window_ms)), Study, "the study")


def size_uv(study, at_ms, width_ms, amplifier=None):
    """Of a wave of 100 µV, through first-order high-passes, a third-order low-pass and a 10 Hz wide notch."""
    x = (np.arange(RATE_HZ // 10) * 1000 / RATE_HZ - at_ms) / width_ms
    samples = np.tile(-50 * x * np.exp(0.5 - x**2 / 2), 11)
    if amplifier:
        filters = [
            signal.butter(1, amplifier.low_cutoff_hz, "high", fs=RATE_HZ),
            signal.butter(1, amplifier.dsp_cutoff_hz, "high", fs=RATE_HZ),
            signal.butter(3, amplifier.high_cutoff_hz, fs=RATE_HZ),
        ]
        if amplifier.notch_hz:
            filters.append(signal.iirnotch(amplifier.notch_hz, amplifier.notch_hz / 10, fs=RATE_HZ))
        for b, a in filters:
            samples = signal.lfilter(b, a, samples)
    measure = getattr(evoked, study.response.kind)
    return measure(Trace(samples, RATE_HZ), np.arange(10) / 10, 0.0005, study.response.evoked).peak_to_peak


@pytest.mark.parametrize(
    ("kind", "window_ms", "wave_ms", "edge"),
    [
        ("ecap", (0.8, 1.6), (1.1, 0.12), {"high_cutoff_hz": 5000, "low_cutoff_hz": 155, "notch_hz": 60}),
        ("ecap", (3.5, 5.2), (4.35, 0.35), {"high_cutoff_hz": 1143, "low_cutoff_hz": 46, "notch_hz": 60}),
        ("emg", (6, 12), (8.5, 0.8), {"high_cutoff_hz": 667, "low_cutoff_hz": 19}),
        ("emg", (15, 40), (25, 3), {"high_cutoff_hz": 267, "low_cutoff_hz": 8.5}),
    ],
)
def test_a_wave_keeps_its_size_at_the_narrowest_passband_that_is_accepted(kind, window_ms, wave_ms, edge):
    own, narrowest = study(window_ms, kind), replace(USUAL, **edge)
    require_faithful(own, narrowest)
    assert size_uv(own, *wave_ms, narrowest) == pytest.approx(size_uv(own, *wave_ms), rel=0.1)
    for key, step_hz, complaint in ("high_cutoff_hz", -1, "upper bandwidth"), ("low_cutoff_hz", 2, "DSP"):
        with pytest.raises(Refusal, match=complaint):
            require_faithful(own, replace(narrowest, **{key: edge[key] + step_hz}))


@pytest.mark.parametrize("change", [{"notch_hz": 50}, {"dsp_cutoff_hz": 100}, {"high_cutoff_hz": 60}])
def test_filters_that_shrink_a_late_wave_are_refused(change):
    own, amplifier = study((15, 40), "emg"), replace(USUAL, **change)
    assert size_uv(own, 25, 3, amplifier) < 0.9 * size_uv(own, 25, 3)
    with pytest.raises(Refusal, match=r"\[response\] needs"):
        require_faithful(own, amplifier)


@pytest.mark.parametrize("window_ms", [(0.1, 0.4), (100, 500)])
def test_the_usual_settings_suit_any_window(window_ms):
    assert require_faithful(study(window_ms), USUAL) is None


@pytest.mark.parametrize(
    ("ecg", "nerve", "start_ms", "complaint"),
    [
        (ECG, Lead(34, (35, 36), (34,)), 1, None),
        (ECG, Lead(34, (34,), (34,)), 1, "its own reference"),
        (ECG, Lead(34, (1, 2), (34,)), 1, r"\[response\] has electrode 1 in its reference"),
        (Lead(33, (1,), (33,)), NERVE, 1, "the ECG has electrode 1 in its reference"),
        (Lead(3, (), (1, 2, 3)), NERVE, 1, "the ECG's electrode 3 is put into amplifier settle"),
        (ECG, Lead(2, (), (1, 2, 3)), 1.5, None),
        (ECG, Lead(2, (), (1, 2, 3)), 1.49, "settles until 1.5 ms"),
    ],
)
def test_references_and_settle_are_held_against_the_stimulated_electrodes(ecg, nerve, start_ms, complaint):
    own, amplifier = study((start_ms, 3)), replace(USUAL, leads=(ecg, nerve))
    if complaint is None:
        assert require_faithful(own, amplifier) is None
    else:
        with pytest.raises(Refusal, match=complaint):
            require_faithful(own, amplifier)
