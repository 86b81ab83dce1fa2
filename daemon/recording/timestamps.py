"""Gives each sample of a stream its position, from timestamps that may jitter, jump or run backward.

A sample's lag is its timestamp less the time that its count implies. A chunk that was stamped late lags more,
and then the lag comes back. After a loss it stays up, so samples that lag are held until that shows.
However much the timestamps jitter, only a lag within `hidden_s` of the usual one counts as back. So a longer
loss is a gap, and a stream whose timestamps cannot show as much is full of gaps.
"""

import numpy as np
from numpy.typing import NDArray

from stimloop.models.arrays import Floats

HOLD_S = 0.4  # of samples, for a lag to come back
LONGEST_HOLD_S = 2.0  # while it keeps changing, as when a source catches up
MEMORY_S = 0.8, 2.0  # the least and most of lags, which give the usual lag and its jitter
DRIFT = 4e-4  # of an amplifier's clock, which within that memory should not pass for a loss
MOST_HIDDEN_S = 0.004  # the longest gap that a heart rate bears
BREAK_S = 0.05  # the gap that marks a backward step; no measure bridges one so long

Rows = NDArray[np.float32]  # one for each sample


class Timeline:
    def __init__(self, rate_hz: float, channels: int, hidden_s: float = MOST_HIDDEN_S) -> None:
        self._rate_hz, self.hidden_s = rate_hz, max(0.5 / rate_hz, min(hidden_s, MOST_HIDDEN_S))
        self._memory = self._samples(float(np.clip(self.hidden_s / DRIFT, *MEMORY_S)))
        self.steps_s: list[float] = []  # when the lag changed for good, in time since the first sample
        self._held: Rows = np.empty((0, channels), np.float32)
        self._lags_s: Floats = np.empty(0)  # of the held samples
        self._recent_s: Floats = np.empty(0)  # the lags of those last placed
        self._count = 0  # of the samples that are no longer held
        self._lost = 0  # positions for which no sample came

    def add(self, rows: Rows, stamps_s: Floats) -> list[tuple[int, Rows]]:
        """The runs of samples that can now be placed, each with the position of its first."""
        counts = self._count + len(self._held) + np.arange(len(rows))
        self._held = np.concatenate([self._held, rows])
        self._lags_s = np.concatenate([self._lags_s, stamps_s - counts / self._rate_hz])
        runs = self._place()
        if self._settled():
            self._begin_anew()
            runs += self._place()
        return runs

    def stamp_s(self, position: int) -> float:
        """On the source's clock, without its jitter."""
        return self._usual_s() + (position - self._lost) / self._rate_hz

    def _place(self) -> list[tuple[int, Rows]]:
        """Everything up to the last sample that is on time, short of any backward step."""
        if not len(self._recent_s):
            return []
        usual_s, allowed_s = self._usual_s(), self._allowed_s()
        older_s = self._recent_s[: (len(self._recent_s) + 1) // 2].min()  # so that a wrong rate shows
        stepped_back = np.logical_or.accumulate(self._lags_s < older_s - allowed_s)
        on_time = np.flatnonzero((self._lags_s <= usual_s + allowed_s) & ~stepped_back)
        if not len(on_time):
            return []
        count = int(on_time[-1]) + 1
        run = self._count + self._lost, self._held[:count]
        # A late chunk is no jitter. Counted as such, it would hide the next loss.
        lags_s = np.where(
            self._lags_s[:count] > usual_s + allowed_s, self._recent_s[-1], self._lags_s[:count]
        )
        self._recent_s = np.concatenate([self._recent_s, lags_s])[-self._memory :]
        self._release(count)
        return [run]

    def _settled(self) -> bool:
        """Whether the held samples have kept a new lag."""
        if len(self._held) < self._samples(HOLD_S):
            return False
        earlier, later = np.array_split(self._lags_s[-self._samples(HOLD_S) :], 2)
        steady = abs(earlier.min() - later.min()) <= self._allowed_s()
        return bool(steady) or len(self._held) > self._samples(LONGEST_HOLD_S)

    def _begin_anew(self) -> None:
        """Take the held samples' lag as the usual one, and leave a gap for the step to it."""
        latest_s = self._lags_s[-self._samples(HOLD_S) :]
        if not len(self._recent_s):  # the stream's first samples only show its lag
            self._recent_s = np.minimum(latest_s, latest_s.min() + self.hidden_s)
            self._release(len(self._held))
            return
        step_s = float(latest_s.min()) - self._usual_s()
        self.steps_s.append((self._count + self._lost) / self._rate_hz)
        if np.ptp(self._lags_s) > self._allowed_s():  # the step may be anywhere among them
            self._release(len(self._held))
        elif step_s < 0:
            self._release(self._samples(BREAK_S))
        if step_s > 0:
            self._lost += max(1, self._samples(step_s))
        self._recent_s = self._recent_s + step_s

    def _release(self, count: int) -> None:
        self._held, self._lags_s = self._held[count:], self._lags_s[count:]
        self._count += count

    def _usual_s(self) -> float:
        """The least, since no chunk is stamped early."""
        return float(self._recent_s.min())

    def _allowed_s(self) -> float:
        """Half a sample for exact timestamps, and more the more that they jitter."""
        if not len(self._recent_s):
            return self.hidden_s
        return min(self.hidden_s, max(0.5 / self._rate_hz, 3 * float(np.ptp(self._recent_s))))

    def _samples(self, time_s: float) -> int:
        return round(time_s * self._rate_hz)
