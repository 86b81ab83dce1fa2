"""Charge, or time of stimulation, summed, for rolling windows."""

from array import array
from bisect import bisect_left, bisect_right

from stimloop.safety.limits import LONGEST_WINDOW_S


class Tally:
    """A running total. Each train's share is dated at its end, which keeps it in a window the longest."""

    def __init__(self) -> None:
        self._ends_ns = array("q")
        self._totals = [0]  # before each train, and after the last

    def add(self, end_ns: int, amount: int) -> None:
        """Ends must never go back in time."""
        self._ends_ns.append(end_ns)
        self._totals.append(self._totals[-1] + amount)
        stale = bisect_right(self._ends_ns, end_ns - 2 * LONGEST_WINDOW_S * 10**9)
        del self._ends_ns[:stale], self._totals[:stale]

    def backdate(self, until_ns: int, by_ns: int) -> None:
        """Move every train that had ended by `until_ns` further into the past."""
        for i in range(bisect_right(self._ends_ns, until_ns)):
            self._ends_ns[i] -= by_ns

    def since(self, start_ns: int) -> int:
        return self._totals[-1] - self._totals[bisect_right(self._ends_ns, start_ns)]

    def must_leave_ns(self, keep: int) -> int:
        """The end of the last train that must leave a window, for what stays to be `keep` or less."""
        return self._ends_ns[bisect_left(self._totals, self._totals[-1] - keep) - 1]
