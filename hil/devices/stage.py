"""What every emulator process shares: its folder, its record of output, and its signals.

SIGUSR1 pulls or replugs its cable, and SIGUSR2 turns its power off and on.
"""

import json
import os
import signal
import tty
from pathlib import Path

from stimloop.hil.devices.strobe import STROBE, Strobe
from stimloop.hil.output import Off, On, OutputWriter
from stimloop.hil.subjects.physiology import Physiology
from stimloop.service.clock import Clock
from stimloop.service.lock import Lock

PORT, OUTPUT = "stimulator", "output.jsonl"
DEVICE, GATE_ENV, LIVE = "device.toml", "gate-env.json", "live"


class Stage:
    def __init__(self, folder: Path, clock: Clock, physiology: Physiology | None, *, unsafe: bool) -> None:
        """With `unsafe`, the device begins as the worst earlier program could have left it."""
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = Lock(folder / f"{PORT}.lock", f"an emulator is already running in {folder}")
        if (folder / STROBE).exists():
            clock = Strobe(folder)
        self.folder, self.clock, self.physiology, self.unsafe = folder.absolute(), clock, physiology, unsafe
        self._write = OutputWriter(folder / OUTPUT)
        self.signals, ring = os.pipe2(os.O_NONBLOCK)  # to select on; each byte read is a signal's number
        signal.set_wakeup_fd(ring)
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)
        self._live = True
        self.set_live(False)

    def path_with(self, stand_in: Path) -> str:
        """The gate's PYTHONPATH, with a stand-in for a maker's module first."""
        return os.pathsep.join(filter(None, [str(stand_in), os.environ.get("PYTHONPATH")]))

    def announce(self, device: dict[str, object], gate_env: dict[str, str] | None = None) -> None:
        """Say that it is ready, with the [device] table that reaches it and what the gate's process needs."""
        (self.folder / GATE_ENV).write_text(json.dumps(gate_env or {}))
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in device.items())
        (draft := self.folder / f"{DEVICE}.new").write_text("[device]\n" + "".join(lines))
        draft.replace(self.folder / DEVICE)

    def emit(self, edge: On | Off) -> None:
        self._write(edge)
        if isinstance(self.clock, Strobe):
            self.clock.observe(edge)
        if self.physiology:
            self.physiology.observe(edge)

    def set_live(self, live: bool) -> None:
        """Whether current flows, or could with no further word from the host, as from an armed trigger."""
        if live != self._live:
            self._live = live
            (self.folder / LIVE).touch() if live else (self.folder / LIVE).unlink(missing_ok=True)


class Cable:
    """A pty behind a symlink, because its own name changes at each replug."""

    def __init__(self, link: Path) -> None:
        self._link = link
        self.ends: tuple[int, ...] = ()
        self.pull()
        self.plug()

    def plug(self) -> None:
        self.ends = os.openpty()  # holding the far end too keeps this one readable between hosts
        tty.setraw(self.ends[1])
        os.set_blocking(self.ends[0], False)
        self._link.symlink_to(os.ttyname(self.ends[1]))

    def pull(self) -> None:
        if self._link.is_symlink():
            self._link.unlink()
        for end in self.ends:
            os.close(end)
        self.ends = ()
