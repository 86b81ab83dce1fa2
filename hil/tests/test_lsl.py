"""Where the samples of a Lab Streaming Layer stream are put, for timestamps that are right and wrong."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stimloop.daemon.recording.readings import align
from stimloop.daemon.recording.timestamps import Timeline
from stimloop.firmware_bridge.stimulus import Channel, Train

LENGTH_S, AT_S = 8, 5
SOURCES = pytest.mark.parametrize(
    ("rate_hz", "chunk_s", "jitter_s"),
    [(250, 0.02, 0), (30_000, 0.01, 0), (1000, 0.01, 0.001), (5000, 0.1, 0.002), (500, 0.02, 0.008)],
)


def placed(rate_hz, chunk_s, jitter_s, spoil=lambda at_s: 0, seed=0):
    """By position, the time at which each sample was taken.

    `spoil` gives the error in the stamp of a chunk that begins then, or None to lose it.
    """
    rng, timeline, size = np.random.default_rng(seed), Timeline(rate_hz, 1), round(chunk_s * rate_hz)
    samples = np.full(2 * LENGTH_S * rate_hz, np.nan)
    for first in range(0, LENGTH_S * rate_hz, size):
        if (error_s := spoil(first / rate_hz)) is not None:
            counts = np.arange(first, first + size)
            stamps_s = 777 + counts / rate_hz + error_s + rng.exponential(jitter_s)
            for position, rows in timeline.add(counts[:, None].astype(np.float32), stamps_s):
                samples[position : position + len(rows)] = rows[:, 0].astype(float) / rate_hz
    return samples[rate_hz : round((LENGTH_S - 0.5) * rate_hz)]


def errors_s(samples, rate_hz):
    return samples - 1 - np.arange(len(samples)) / rate_hz


@SOURCES
@pytest.mark.parametrize("stall_s", [0, 0.06, 0.15, 0.9])
def test_jitter_and_late_chunks_make_no_gap(rate_hz, chunk_s, jitter_s, stall_s):
    def stalled(at_s):  # a source that stamps each chunk as it pushes it, and then catches up
        return max(0, AT_S + stall_s - at_s) if at_s >= AT_S else 0

    for seed in range(3):
        samples = placed(rate_hz, chunk_s, jitter_s, stalled, seed)
        assert np.abs(errors_s(samples, rate_hz)).max() < 1e-9


@SOURCES
@pytest.mark.parametrize("lost_s", [0.04, 0.3, 1.5])
def test_a_loss_is_a_gap_and_what_follows_is_in_its_place(rate_hz, chunk_s, jitter_s, lost_s):
    samples = placed(rate_hz, chunk_s, jitter_s, lambda at_s: None if AT_S <= at_s < AT_S + lost_s else 0)
    assert np.isnan(samples[(AT_S - 1) * rate_hz :][: round(0.8 * lost_s * rate_hz)]).all()
    assert not np.isnan(samples[-1])
    assert np.nanmax(np.abs(errors_s(samples, rate_hz))) < 1e-9 + 2 * jitter_s


@SOURCES
@pytest.mark.parametrize("step_s", [0.04, 3600])
@pytest.mark.parametrize("lasts_s", [0.1, 100])
def test_a_backward_step_is_a_gap(rate_hz, chunk_s, jitter_s, step_s, lasts_s):
    samples = placed(rate_hz, chunk_s, jitter_s, lambda at_s: -step_s if AT_S <= at_s < AT_S + lasts_s else 0)
    assert np.isnan(samples[(AT_S - 1) * rate_hz :][: round(0.1 * rate_hz)]).sum() > 0.02 * rate_hz
    assert not np.isnan(samples[-1])


@SOURCES
@pytest.mark.parametrize("drift", [0, 1e-4, -1e-4])
def test_jitter_and_drift_do_not_hide_a_loss_of_6_ms(rate_hz, chunk_s, jitter_s, drift):
    for seed in range(3):
        found = placed(rate_hz, chunk_s, jitter_s, lambda at_s: drift * at_s + 0.006 * (at_s >= AT_S), seed)
        # If the chunks just before the loss were all late, the gap begins with them.
        assert np.isnan(found[round((AT_S - 1.5) * rate_hz) : (AT_S - 1) * rate_hz + 1]).any()
        assert np.isfinite(found).mean() > 0.8


def test_late_chunks_do_not_hide_a_later_loss():
    def spoil(at_s):
        late_s = 0.03 if 2 < at_s < AT_S - 0.1 and round(at_s * 100) % 10 == 0 else 0
        return 0.005 if at_s >= AT_S else late_s

    assert np.isnan(placed(1000, 0.01, 0, spoil)).sum() == 5


@pytest.mark.parametrize(
    ("artefact_uv", "beat_on_nerve_uv", "found_s"),
    [(0, 0, None), (60, 0, 1.1), (60, 50, None), (600, 50, 1.1)],
)
def test_a_heartbeat_is_not_taken_for_the_artefact_of_a_lone_pulse(artefact_uv, beat_on_nerve_uv, found_s):
    samples_uv = np.random.default_rng(0).normal(0, 2, (2, 3000)).astype(np.float32)
    samples_uv[:, 1400] += 1000, beat_on_nerve_uv
    samples_uv[1, 1100] += artefact_uv
    pulse = Train((Channel(1, 1000, 1000),), 100, 0, 100, 1000, 1)
    assert align(samples_uv, 1000, 1.0, pulse, ecg_channel=1) == found_s
    assert align(samples_uv[:1], 1000, 1.0, pulse, ecg_channel=1) is None


@pytest.mark.parametrize("rate_hz", [250, 30_000])
def test_exact_timestamps_show_the_loss_of_one_sample(rate_hz):
    samples = placed(rate_hz, 0.02, 0, lambda at_s: 1 / rate_hz if at_s >= AT_S else 0)
    assert np.flatnonzero(np.isnan(samples)).tolist() == [(AT_S - 1) * rate_hz]


@pytest.mark.parametrize(
    ("error", "whole"), [(0.0015, True), (-0.0015, True), (0.024, False), (-0.024, False)]
)
def test_a_clock_may_drift_but_a_wrong_nominal_rate_shows_as_gaps(error, whole):
    assert np.isfinite(placed(1000, 0.02, 0, lambda at_s: error * at_s)).all() == whole


def test_the_feed_on_real_outlets(needs):
    pytest.importorskip("pylsl")
    unshare = ["unshare", "--user", "--map-root-user", "--net"]  # because discovery broadcasts
    needs("unshare", shutil.which("unshare") and not subprocess.run([*unshare, "--time", "true"]).returncode)
    here = Path(__file__).parent
    done = subprocess.run(
        [*unshare, sys.executable, "-m", "pytest", "-q", "--noconftest", here / "lsl_cases.py"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(here), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
