"""An emulator, a gate and a daemon as real processes, with everything in one folder."""

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from stimloop.daemon.client import Client
from stimloop.hil.devices.stage import DEVICE, GATE_ENV, LIVE, OUTPUT
from stimloop.hil.output import OutputReader
from stimloop.hil.rig.scope import scope_on
from stimloop.safety import probing
from stimloop.safety.dummy_load import NOBODY_CONNECTED
from stimloop.safety.impedance import sweep
from stimloop.service import places
from stimloop.service.caller import Caller
from stimloop.service.clock import Clock
from stimloop.service.errors import Refusal, Unreachable

START_S = 30
PR_SET_PDEATHSIG = 1


class Bench:
    """The folder must hold `rig.toml`."""

    def __init__(self, folder: Path, *, fast: bool) -> None:
        self.folder, self.client = folder.absolute(), Client(folder)
        self.output = OutputReader(folder / OUTPUT)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.clock_file = self.folder / "clock" if fast else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        for verb in ("serve", "gate", "emulate"):
            self.end(verb)

    def start(self, verb: str, *options: str) -> None:
        """Run `stimloop emulate`, `gate` or `serve`, and wait until it is ready."""
        command = [sys.executable, "-P", "-m", "stimloop", verb, "--dir", str(self.folder), *options]
        if verb == "gate":
            command.append(str(self.folder / "rig.toml"))
        if self.clock_file:
            command += ["--simulated-clock", str(self.clock_file)]
        if verb == "emulate":
            (self.folder / DEVICE).unlink(missing_ok=True)
        needs = self.folder / GATE_ENV
        env = os.environ | (json.loads(needs.read_text()) if verb == "gate" and needs.exists() else {})
        with (self.folder / f"{verb}.log").open("ab") as log:
            # Its own session keeps Ctrl-C from it, so that they end in order; it still ends if we are killed.
            process = self.processes[verb] = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        probes: dict[str, Callable[[], object]] = {
            "emulate": (self.folder / DEVICE).exists,
            "gate": lambda: self.gate("status"),
            "serve": self.client.status,
        }
        deadline_s = time.monotonic() + START_S
        while process.poll() is None and time.monotonic() < deadline_s:
            try:
                if probes[verb]():
                    return
            except Unreachable:
                pass
            time.sleep(0.01)
        raise Refusal(f"stimloop {verb} did not start: {(self.folder / f'{verb}.log').read_text()[-1000:]}")

    def emulate(self, device: str, *options: str) -> None:
        """Start that emulator, and point the rig file at it."""
        self.start("emulate", "--device", device, *options)
        table, rig = (self.folder / DEVICE).read_text(), self.folder / "rig.toml"
        device_table = r"(?ms)^\[device\].*?(?=^\[)"
        rig.write_text(re.sub(device_table, lambda _: table + "\n", rig.read_text(), count=1))

    def live(self) -> bool:
        """Whether the emulator's output is on, or could be triggered."""
        return (self.folder / LIVE).exists()

    def commission(self, map: str, load_kohm: float) -> None:
        """With the emulator's output in place of a scope."""
        scope = scope_on(lambda: self.output.trains()[-1].waveform)
        result = probing.commission(self.gate, map, (), load_kohm, NOBODY_CONNECTED, scope)
        if not result.passed:
            raise Refusal(f"the emulated device failed commissioning: {result.points}")

    def end(self, verb: str, how: signal.Signals = signal.SIGTERM) -> None:
        if process := self.processes.pop(verb, None):
            process.send_signal(how)
            process.send_signal(signal.SIGCONT)
            process.wait()

    def gate(self, method: str, **params: object) -> Any:
        with closing(Caller(places.gate_socket(self.folder))) as caller:
            return caller.call(method, **params)

    def enroll(self, subject: str, *, measure: bool = True) -> None:
        self.gate("enroll", subject=subject)
        if measure:
            sweep(self.gate, subject, Clock().live_ns())

    def arm(self, subject: str, **options: str | None) -> None:
        self.gate("arm", subject=subject, issued_ns=Clock().live_ns(), **options)
