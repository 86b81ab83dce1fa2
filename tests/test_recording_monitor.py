"""A trial's cut of a recording whose recorder does not mark the trains."""

from types import SimpleNamespace

import numpy as np
import pytest

from stimloop.daemon.recording.buffer import Block
from stimloop.daemon.recording.monitor import RecordingMonitor
from stimloop.daemon.recording.readings import pulse_times_s
from stimloop.daemon.study.recording_check import Needs
from stimloop.daemon.study.schema import Study
from stimloop.firmware_bridge.stimulus import Channel, Train
from stimloop.safety.rig import Rig
from stimloop.service import settings

RATE_HZ, SENT_S = 1000, 60
TRAIN = Train((Channel(1, 5000, 5000),), 200, 0, 200, 10_000, 50)


def cut_of(examples, shift_s, gap_s=None):
    study = Study.load(examples / "vagus/study.toml")
    (limits,) = settings.load(examples / "vagus/rig.toml", Rig).maps.values()
    needs, blocks, now_s = Needs.of(study, limits), [], SENT_S
    samples_uv = np.random.default_rng(0).normal(size=(2, 120 * RATE_HZ)).astype(np.float32)
    samples_uv[:, np.round((SENT_S + shift_s + pulse_times_s(TRAIN)) * RATE_HZ).astype(int)] = 1000
    if gap_s is not None:
        samples_uv[:, round((SENT_S + gap_s) * RATE_HZ) :][:, :40] = np.nan
    clock = SimpleNamespace(now_ns=lambda: now_s * 10**9)
    monitor = RecordingMonitor(study, limits, SimpleNamespace(read=lambda: blocks), clock)
    blocks = [Block(0, RATE_HZ, samples_uv[:, : SENT_S * RATE_HZ], 1e4, None)]
    monitor.watch()
    monitor.sending(1, TRAIN)
    while not monitor.complete():
        blocks = [Block(now_s * RATE_HZ, RATE_HZ, samples_uv[:, now_s * RATE_HZ :][:, :RATE_HZ], 1e4, None)]
        now_s += 1
        monitor.watch()
    return monitor.cut(), needs


@pytest.mark.parametrize(("gap_s", "aligned"), [(-2, True), (-0.01, False), (2.03, False), (5.1, True)])
def test_a_gap_among_the_pulses_loses_the_alignment(examples, gap_s, aligned):
    assert cut_of(examples, 0, gap_s)[0].aligned == aligned


@pytest.mark.parametrize("shift_s", [-0.49, 0, 0.15, 0.79])
def test_the_baseline_and_the_response_are_whole_wherever_the_train_is_found(examples, shift_s):
    cut, needs = cut_of(examples, shift_s)
    assert cut.samples_uv[0, round(cut.start_s * RATE_HZ) + np.array([-100, 0])].tolist().count(1000) == 1
    assert cut.aligned
    assert not np.isnan(cut.samples_uv).any()
    assert cut.start_s >= needs.before_s
    assert cut.samples_uv.shape[1] / RATE_HZ - cut.start_s >= TRAIN.duration_us / 1e6 + needs.after_s
