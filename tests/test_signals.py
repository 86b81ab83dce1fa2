"""The measures, on signals whose truth is known and on real recordings."""

import contextlib
import subprocess
import sys
from collections import Counter

import msgspec
import numpy as np
import pytest

from benchmarks import signals
from benchmarks.signals import PULSE_S, add_train, cut, synthetic_ecg
from stimloop.models.signals import evoked, heart
from stimloop.models.signals.trace import Trace, Unusable
from stimloop.models.signals.windows import Evoked, HeartRate

HEARTS = [(30, 0.012), (75, 0.009), (220, 0.004), (400, 0.002), (700, 0.0015)]  # bpm, and R wave SD in s
PULSES_S = 10.0003 + np.arange(100) / 20


def trial(bpm=75, qrs_s=0.009, rate_hz=30_000, hz=20, alternate=False, noise=0.02):
    """The rate falls by a tenth under the train."""
    before_s = np.arange(9.99, 0, -60 / bpm)[::-1]
    beats_s = np.append(before_s, np.arange(9.99, 15, 60 / bpm / 0.9)[1:])
    trace, pulses_s = synthetic_ecg(beats_s, 15, rate_hz, qrs_s, noise), 10.0003 + np.arange(0, 5, 1 / hz)
    add_train(trace, pulses_s, 20, 0.002, alternate)
    return trace, pulses_s


def change(trace, pulses_s=PULSES_S, **spec):
    return heart.change(trace, pulses_s, PULSE_S, 10, 15, HeartRate(**spec))


@pytest.mark.parametrize(("bpm", "qrs_s"), HEARTS)
@pytest.mark.parametrize(("hz", "alternate"), [(2, False), (20, True), (50, False), (50, True)])
@pytest.mark.parametrize("given", [True, False])
def test_change_under_artefacts(bpm, qrs_s, hz, alternate, given):
    trace, pulses_s = trial(bpm, qrs_s, hz=hz, alternate=alternate)
    result = change(trace._replace(samples=trace.samples.astype(np.float32)), pulses_s if given else ())
    assert result == pytest.approx((bpm, 0.9 * bpm, -0.1 * bpm), abs=1)


@pytest.mark.parametrize("rate_hz", [250, 1000, 24_414.0625, 100_000])
@pytest.mark.parametrize("gain", [1e-3, -1e3])
def test_beats_at_any_rate_scale_and_sign(rate_hz, gain):
    true_s = np.arange(0.5, 7.6, 0.77)
    trace = synthetic_ecg(true_s, 8, rate_hz, 0.009)
    assert heart.beats_s(trace._replace(samples=gain * (trace.samples + 5))) == pytest.approx(
        true_s, abs=0.005
    )


def test_a_window_of_its_own():
    assert change(trial()[0], window_s=(1, 4), baseline_s=5).change_bpm == pytest.approx(-7.5, abs=0.3)


@pytest.mark.parametrize(("last_s", "during_bpm"), [(10, 0), (12.5, 30)])
def test_a_pause_is_a_fall_and_not_a_flat_recording(last_s, during_bpm):
    trace = synthetic_ecg(np.arange(0.3, last_s, 1), 15, 1000, 0.009)
    add_train(trace, PULSES_S, 20, 0.002, False)
    assert change(trace) == pytest.approx((60, during_bpm, during_bpm - 60), abs=3)


@pytest.mark.parametrize(
    ("reason", "start_s", "end_s", "spoil"),
    [
        ("flat", 0, 15, lambda x: 0 * x),
        ("flat", 11, 12, lambda x: 0 * x + 0.1),
        ("clipped", 0, 15, lambda x: np.clip(x, -0.6, 0.6)),
        ("gapped", 12, 12.05, lambda x: np.nan * x),
        ("gapped", 0, 15, lambda x: np.nan * x),
        ("noisy", 0, 15, lambda x: np.random.default_rng(0).normal(size=len(x))),
        ("noisy", 0, 15, lambda x: np.random.default_rng(0).normal(size=len(x)).cumsum()),
        ("noisy", 0, 15, lambda x: np.sin(np.arange(len(x)) * 2 * np.pi * 50.01 / 1000)),
        ("noisy", 11, 14, lambda x: x + np.random.default_rng(0).normal(size=len(x))),
    ],
)
def test_a_bad_ecg_gives_its_reason(reason, start_s, end_s, spoil):
    trace, _ = trial(rate_hz=1000)
    part = cut(trace, start_s, end_s).samples
    part[:] = spoil(part)
    with pytest.raises(Unusable, match=f"^{reason}"):
        change(trace)
    if start_s == 0:
        with pytest.raises(Unusable, match=f"^{reason}"):
            heart.resting(cut(trace, 0, 5))


def test_a_short_ecg_is_gapped():
    with pytest.raises(Unusable, match=r"^gapped"):
        change(cut(trial()[0], 0, 14))


@pytest.mark.parametrize("full_scale", [3.0, None])
def test_the_artefact_alone_may_clip(full_scale):
    trace, _ = trial()
    result = change(Trace(np.clip(trace.samples, -3, 3), trace.rate_hz, full_scale))
    assert result.change_bpm == pytest.approx(-7.5, abs=0.3)


@pytest.mark.parametrize(("bpm", "qrs_s"), HEARTS)
def test_rising_noise_gives_the_right_number_or_none(bpm, qrs_s):
    errors_bpm = []
    for noise in np.geomspace(0.02, 3, 30):
        with contextlib.suppress(Unusable):
            errors_bpm.append(change(trial(bpm, qrs_s, 4000, noise=noise)[0]).change_bpm + 0.1 * bpm)
    assert 8 <= len(errors_bpm) < 30
    assert np.abs(errors_bpm).max() < max(2, 0.02 * bpm)  # at 700 bpm, one beat may be lost under a pulse


@pytest.mark.parametrize(("bpm", "qrs_s"), HEARTS)
@pytest.mark.parametrize(
    ("hz", "late_s", "rail"), [(2, 0, 99), (50, 0, 99), (30, 0, 3), (20, 0.003, 99), (20, -0.003, 99)]
)
def test_pulse_sees_a_heart_block_through_artefacts(bpm, qrs_s, hz, late_s, rail):
    """The QRS stops at 10 s. P and T waves go on, and the pulses' times may be off."""
    beats_s, pulses_s = np.arange(0.03, 17, 60 / bpm), 6.0004 + np.arange(0, 11, 1 / hz)
    trace = synthetic_ecg(beats_s, 17, 1000, qrs_s, qrs=beats_s < 10)
    add_train(trace, pulses_s, 20, 0.002, alternate=True)
    trace = trace._replace(samples=np.clip(trace.samples, -rail, rail))
    reference = heart.resting(cut(trace, 0, 6))
    assert reference.bpm == pytest.approx(bpm, rel=0.01)
    for now_s in np.arange(6, 17, 0.101):
        times_s = pulses_s[(pulses_s > now_s - 6) & (pulses_s < now_s)] - now_s + 6 + late_s
        result = heart.pulse(cut(trace, now_s - 6, now_s), times_s, PULSE_S, reference)
        if now_s < 10:
            assert result.bpm > 0.55 * bpm
        elif now_s > 10.1:
            assert result.silent_s >= min(now_s - 10.02, 5.9)
            assert result.bpm <= 180 / result.silent_s
    assert result == pytest.approx((0, 6), abs=0.01)


def test_overlapping_tails_do_not_hide_the_beats():
    trace, pulses_s = synthetic_ecg(np.arange(0.5, 12, 0.8), 12, 360, 0.007), 6 + np.arange(300) / 50
    add_train(trace, pulses_s, 30, 0.003, alternate=True)
    result = heart.pulse(cut(trace, 6, 12), pulses_s - 6, PULSE_S, heart.resting(cut(trace, 0, 5)))
    assert result == pytest.approx((75, 0.3), rel=0.1)


def test_pulse_counts_the_open_interval_only_when_it_is_longer():
    trace = synthetic_ecg(np.arange(0.5, 6, 1), 10, 1000, 0.009)
    reference = heart.resting(cut(trace, 0, 5))
    assert heart.pulse(cut(trace, 0, 6), (), 0, reference) == pytest.approx((60, 0.5), abs=0.05)
    assert heart.pulse(cut(trace, 3.5, 9.5), (), 0, reference) == pytest.approx((30, 4), abs=0.3)


@pytest.mark.parametrize("length", [0, 1, 5, 6000])
@pytest.mark.parametrize("pulses_s", [(), (-0.01, 0.0, 5.9999, 7.0)])
@pytest.mark.parametrize("size", [0, 0.1, 0.5, 2, 100, np.nan, np.inf])
def test_pulse_finds_no_beat_in_noise_and_never_raises(length, pulses_s, size):
    reference = heart.resting(cut(trial(rate_hz=1000)[0], 0, 5))
    noise = size * np.random.default_rng(1).normal(size=length)
    assert heart.pulse(Trace(noise, 1000), pulses_s, PULSE_S, reference) == (0, length / 1000)


def nerve(size_uv, at_ms=6.0, sd_ms=0.6, noise_uv=5.0):
    """Each pulse brings a tail of 2 mV, a fast fibre's wave, and the wave to be measured."""
    t_ms = np.arange(1500) / 30

    def wave(at_ms, sd_ms):  # 1 from peak to peak, with its minimum one SD late
        return (at_ms - t_ms) / sd_ms * np.exp(0.5 - ((t_ms - at_ms) / sd_ms) ** 2 / 2) / 2

    sweep = 2000 * np.exp(-t_ms / 1.3) + 200 * wave(1.3, 0.15) + size_uv * wave(at_ms, sd_ms)
    samples = np.tile(sweep, 40) + np.random.default_rng(0).normal(300, noise_uv, 60_000)
    return Trace(samples, 30_000), np.arange(40) / 20


B = Evoked(fibre="b", distance_mm=45)


@pytest.mark.parametrize("size_uv", [20, 100, 1000])
def test_ecap_under_a_large_artefact(size_uv):
    size = evoked.ecap(*nerve(size_uv), 0.0003, B)
    assert size.peak_to_peak == pytest.approx(size_uv, rel=0.1)
    assert size.latency_ms == pytest.approx(6.6, abs=0.15)
    fast = evoked.ecap(*nerve(0), 0.0003, Evoked(window_ms=(0.8, 2)))
    assert fast.peak_to_peak == pytest.approx(200, rel=0.1)


def test_emg_under_a_large_artefact():
    size = evoked.emg(*nerve(500, 10, 1.5), 0.0003, Evoked(window_ms=(5, 16)))
    assert size.peak_to_peak == pytest.approx(500, rel=0.1)
    assert size.latency_ms == pytest.approx(11.5, abs=0.2)


@pytest.mark.parametrize("measure", [evoked.ecap, evoked.emg])
def test_no_response_is_a_small_number(measure):
    assert measure(*nerve(0), 0.0003, B).peak_to_peak < 5


def test_noise_falls_with_the_root_of_the_pulses():
    trace, pulses_s = nerve(50)
    one, all_40 = (evoked.ecap(trace, each, 0.0003, B).noise for each in (pulses_s[:1], pulses_s))
    assert one / all_40 == pytest.approx(40**0.5, rel=0.3)


@pytest.mark.parametrize("measure", [evoked.ecap, evoked.emg])
def test_a_bad_nerve_recording_gives_its_reason(measure):
    trace, pulses_s = nerve(1000)
    holed = trace.samples.copy()
    holed[1700] = np.nan
    cases = [
        ("flat", Trace(0 * trace.samples, 30_000)),
        ("clipped", Trace(np.clip(trace.samples, -700, 700), 30_000, 700)),
        ("clipped", Trace(np.clip(trace.samples, -700, 700), 30_000)),
        ("gapped", Trace(holed, 30_000)),
        ("gapped", cut(trace, 0, 1.955)),
        ("noisy", nerve(50, noise_uv=1000)[0]),
    ]
    for reason, bad in cases:
        with pytest.raises(Unusable, match=f"^{reason}"):
            measure(bad, pulses_s, 0.0003, B)


def test_clipping_and_gaps_outside_the_window_do_no_harm():
    trace, pulses_s = nerve(100)
    samples = np.clip(trace.samples, -1500, 1500)
    samples[600] = np.nan
    size = evoked.ecap(Trace(samples, 30_000, 1500), pulses_s, 0.0003, B)
    assert size.peak_to_peak == pytest.approx(100, rel=0.1)


def test_windows():
    assert B.span_ms == (3, 15)
    assert Evoked(velocity_m_s=(10, 20), distance_mm=60).span_ms == (3, 6)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Evoked, {}),
        (Evoked, {"fibre": "b"}),
        (Evoked, {"window_ms": [2, 1]}),
        (Evoked, {"window_ms": [1, 2], "distance_mm": 5}),
        (Evoked, {"window_ms": [1, 2], "fibre": "b"}),
        (Evoked, {"velocity_m_s": [0.001, 1], "distance_mm": 50}),
        (HeartRate, {"window_s": [3, 1]}),
        (HeartRate, {"window_s": [0, float("nan")]}),
        (HeartRate, {"baseline_s": 0.1}),
    ],
)
def test_bad_settings(kind, fields):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(fields, kind)


@pytest.mark.parametrize(("module", "heavy"), [("measures", "numpy"), ("signals.heart", "torch")])
def test_light_imports(module, heavy):
    code = f"import sys, stimloop.models.{module}; sys.exit({heavy!r} in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize(("name", "target"), [("ecg_mitbih", 0.99), ("ecg_animal", 0.98)])
def test_real_beats(data, name, target):
    for case, counts in signals.beat_counts(data / name).items():
        assert signals.f1(sum(counts.values())) >= target, case


@pytest.mark.parametrize("name", ["ecg_mitbih", "ecg_animal"])
def test_real_pulse(data, name):
    records = enumerate(signals.records(data / name))
    counts = sum((signals.trial_counts(*record[1:], seed, every_s=60) for seed, record in records), Counter())
    assert counts["refused"] < 0.1 * counts["trials"]
    assert counts["false pauses"] < 0.005 * counts["looks"]
    assert counts["blocks taken for a rhythm"] < 0.005 * counts["looks"]


def test_real_change(data):
    measured_bpm, true_bpm = signals.paced_change_bpm(data / "ecg_mouse_paced")
    assert measured_bpm == pytest.approx(true_bpm, abs=2)


def test_real_nerves(data):
    labelled = [row for row in signals.nerves(data) if not row[0].startswith("B_")]
    assert len(labelled) == 14
    for name, size, raw_uv, raw_ms in labelled:
        assert 0.8 * raw_uv < size.peak_to_peak < raw_uv, name
        assert size.latency_ms == pytest.approx(raw_ms, rel=0.02, abs=0.05), name
