"""The wait for a heart to recover, on readings of a rate whose course is known."""

import math

import numpy as np
import pytest

from stimloop.daemon.recording.baseline import Recovery
from stimloop.daemon.session.trial import Baseline
from stimloop.daemon.study.schema import Recording

REST_S = 25  # the middle of the first window that the rig's rest allows


def session(recovery_s, drift=lambda time_s: 0.0, noise_bpm=0.0, trains=20):
    """Each train slows the heart by 13 bpm. Returns baselines, what each lacked of recovery, and waits."""
    recovery, baselines, rng = Recovery(Recording()), [Baseline(100.0, 100.0)], np.random.default_rng(0)
    ended_s, left_bpm, waits_s = 0.0, [], []
    for _ in range(trains):
        errors = np.convolve(rng.normal(0, noise_bpm, 340), np.ones(10) / 10**0.5)  # windows overlap
        for waited_s in range(5, 325):
            short_bpm = 13 * math.exp(-waited_s / recovery_s)
            bpm = 100 + drift(ended_s + waited_s) - short_bpm + errors[waited_s]
            if not recovery.awaited(ended_s + waited_s, bpm, ended_s, baselines) and waited_s >= REST_S:
                break
        else:
            pytest.fail(f"stalled after {baselines}")
        baselines.append(recovery.baseline)
        left_bpm.append(short_bpm)
        waits_s.append(waited_s)
        ended_s += waited_s + 10
    return baselines[1:], left_bpm, waits_s


def swing(time_s):
    return 3 * math.sin(2 * math.pi * time_s / 1800)


@pytest.mark.parametrize("recovery_s", [3, 15, 40, 60])
def test_a_train_waits_for_recovery_even_while_the_resting_rate_drifts(recovery_s):
    assert max(session(recovery_s, swing)[1]) < 1


def test_a_quick_heart_is_not_kept_waiting_and_its_drift_is_followed():
    baselines, _, waits_s = session(3, swing, trains=50)
    assert max(waits_s) <= REST_S + 5
    assert np.ptp([each.resting_bpm for each in baselines]) == pytest.approx(6, abs=1)  # it lags by 0.5


def test_recovery_is_measured():
    assert session(40)[0][-1].recovery_s == pytest.approx(40 * math.log(13 / 0.5), rel=0.15)


def test_an_unsteady_slow_heart_does_not_slide():
    baselines, left_bpm, _ = session(40, noise_bpm=0.7)
    assert min(each.resting_bpm for each in baselines) > 97.5
    assert np.mean(left_bpm) < 1.2


def test_a_journal_with_no_resting_rate_is_held_to_its_last_baseline():
    recovery, earlier = Recovery(Recording()), [Baseline(100.0), Baseline(98.0)]
    assert recovery.awaited(5, 98.2, None, earlier) == ""
    assert "return to 98 bpm" in recovery.awaited(6, 94, None, earlier)
