"""A clock for an emulator that makes every command land on one chosen tick of a pulse.

A host cannot aim a stop to within a tick. So while a train plays, the emulator's time moves a whole period at
once, from that tick of one pulse to the same tick of the next, and is never a period ahead of the real time.
"""

import json
from bisect import bisect_left
from pathlib import Path

from stimloop.hil.output import Off, On
from stimloop.service.clock import Clock

STROBE = "strobe.json"  # an emulator that finds this in its folder as it starts runs on such a clock


def aim(folder: Path, into_ns: int, cycle_us: int) -> None:
    """From the next train on, commands land that long after a period begins, or a sine's cycle."""
    (draft := folder / f"{STROBE}.new").write_text(json.dumps([into_ns, cycle_us]))
    draft.replace(folder / STROBE)


class Strobe(Clock):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._path, self._shown_ns = folder / STROBE, 0
        self._landings_ns: list[int] = []

    def observe(self, edge: On | Off) -> None:
        self._landings_ns = []
        if isinstance(edge, On):
            into_ns, cycle_us = json.loads(self._path.read_text())
            cycles_us = range(0, edge.duration_us, cycle_us)
            starts_us = cycles_us if edge.waveform.sampled else edge.waveform.periods_us
            self._landings_ns = [edge.at_ns + 1000 * start_us + into_ns for start_us in starts_us]

    def now_ns(self) -> int:
        self._shown_ns = max(self._shown_ns, self.live_ns())
        coming = bisect_left(self._landings_ns, self._shown_ns)
        if coming < len(self._landings_ns):
            self._shown_ns = self._landings_ns[coming]
        return self._shown_ns
