"""Holds each baseline to the subject's resting heart rate, which may drift only slowly.

A rate that is still coming back from one train would add to the next one's response. Being near the resting
rate does not show that it is back, since that may have drifted: it must also have levelled off.
"""

from statistics import linear_regression

from stimloop.daemon.session.trial import Baseline
from stimloop.daemon.study.schema import Recording

# As shares of `return_within_bpm`, so that one key suits the rule to a faster or less steady heart.
CLOSE, DRIFT_PER_MINUTE = 1 / 6, 1 / 4
SHORTEST_SPAN_S, LONGEST_SPAN_S = 10.0, 60.0  # over which a rate is judged level: a third of the wait
RECENT, PATIENCE = 5, 1.25  # drift is ruled out until this multiple of the longest of so many recoveries


class Recovery:
    """Times are on the recording's clock, and a reading's is the middle of its window."""

    def __init__(self, spec: Recording) -> None:
        self._spec = spec
        self._close_bpm = CLOSE * spec.return_within_bpm
        self._drift_bpm_per_s = DRIFT_PER_MINUTE * spec.return_within_bpm / 60
        self._readings: list[tuple[float, float]] = []  # each time and rate since the last train
        self.baseline: Baseline | None = None  # the latest that was fit for a train

    def awaited(self, at_s: float, bpm: float, ended_s: float | None, earlier: list[Baseline]) -> str:
        """Take a reading, and say what the next train must wait for. `ended_s` is the last one's end."""
        self._readings = [*(each for each in self._readings if each[0] > (ended_s or 0.0)), (at_s, bpm)]
        if not earlier:
            self.baseline = Baseline(bpm, bpm)
            return ""
        # Journals of the first release hold no resting rate.
        first_bpm, resting_bpm = earlier[0].bpm, earlier[-1].resting_bpm or earlier[-1].bpm
        patience_s = self._patience_s(earlier)
        # A heart that takes minutes to recover may drift meanwhile.
        near_bpm = self._spec.return_within_bpm + self._drift_bpm_per_s * patience_s
        bands = (resting_bpm, near_bpm), (first_bpm, self._spec.max_drift_bpm)
        for goal_bpm, within_bpm in bands:
            if abs(bpm - goal_bpm) > within_bpm:
                accept = "resume --new-baseline accepts it as it is"
                return f"the heart rate to return to {goal_bpm:.0f} bpm; {accept}"
        waited_s = at_s - (ended_s or self._readings[0][0])
        if any(abs(each - resting_bpm) > self._close_bpm for _, each in self._readings):
            drifted = abs(bpm - resting_bpm) > self._close_bpm
            if not self._level(at_s, waited_s) or (drifted and waited_s < patience_s):
                return f"the heart rate to level off near {resting_bpm:.0f} bpm"
            if drifted:
                most_bpm = self._drift_bpm_per_s * waited_s
                resting_bpm += min(max(bpm - resting_bpm, -most_bpm), most_bpm)
        back_s = next(time_s for time_s, each in self._readings if abs(each - bpm) <= self._close_bpm)
        self.baseline = Baseline(bpm, resting_bpm, None if ended_s is None else round(back_s - ended_s, 1))
        return ""

    def _patience_s(self, earlier: list[Baseline]) -> float:
        """An unsteady rate looks level now and then. It has not drifted until it has had time to recover."""
        longest_s = max(each.recovery_s or 0.0 for each in earlier[-RECENT:])
        return min(PATIENCE * longest_s, self._spec.max_wait_s * 2 / 3)

    def _level(self, at_s: float, waited_s: float) -> bool:
        span_s = min(max(waited_s / 3, SHORTEST_SPAN_S), LONGEST_SPAN_S)
        times_s, rates_bpm = zip(*(each for each in self._readings if each[0] >= at_s - span_s), strict=True)
        if at_s - times_s[0] < 0.8 * span_s:
            return False
        return abs(linear_regression(times_s, rates_bpm).slope) <= self._drift_bpm_per_s
