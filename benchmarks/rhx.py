"""Times the RHX driver on 40 electrodes, against Intan's own program on this machine.

Start RHX as the RHS Stim/Record Controller Demo, at 30 kHz and its default step of 0.5 µA. Then click Connect
for commands under Network > Remote TCP Control. Demo mode skips each upload's USB work and makes no pulse.
"""

import argparse
import select
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from stimloop.firmware_bridge.device import DeviceFault
from stimloop.firmware_bridge.drivers.rhx import Settings
from stimloop.firmware_bridge.drivers.rhx.driver import RhxDriver
from stimloop.firmware_bridge.drivers.rhx.link import Link, Waits
from stimloop.firmware_bridge.stimulus import Channel, Train
from stimloop.safety.gate import TICK_S
from stimloop.service.clock import Clock

ELECTRODES = 40


class DemoDriver(RhxDriver):
    """The driver as it is, but that it takes demo mode for a controller, and notes how long steps take."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, Path(), Clock())
        self.times_s: defaultdict[str, list[float]] = defaultdict(list)
        self.triggered = False
        self._link = self._controller._link = DemoLink(self._link.port, self._clock)
        for name in ("arm", "disarm"):
            setattr(self._controller, name, self._timed(name, getattr(self._controller, name)))

    def _timed(self, name: str, step: Callable[..., Waits[None]]) -> Callable[..., Waits[None]]:
        def timed(*args: Any) -> Waits[None]:
            began_s, idle = time.perf_counter(), name == "disarm" and not self._controller.armed
            yield from step(*args)
            if not idle:
                self.times_s[name].append(time.perf_counter() - began_s)

        return timed

    def _trigger(self, *args: Any) -> Waits[None]:
        self.triggered = True
        yield

    def _measure_added_ticks(self, electrode: int) -> Waits[int]:
        yield  # demo mode raises no settle flag to time
        return 1

    def trial(self, train: Train) -> None:
        self._owe(0)  # no train was begun, so none has to run out
        self.triggered, began_s = False, time.perf_counter()
        self.play(train)
        self.poll()
        while not self.triggered:  # as the gate's loop does
            select.select(self.wake_on(), [], [], TICK_S)
            self.poll()
        stopped_s = time.perf_counter()
        self.abort()
        self.times_s["trigger"].append(stopped_s - began_s)
        self.times_s["stop"].append(time.perf_counter() - stopped_s)


class DemoLink(Link):
    """It turns the driver's refusal round, so that no real electrode is ever programmed from here."""

    def get(self, *names: str) -> Waits[list[str]]:
        values = yield from super().get(*names)
        if "Synthetic" in names:
            if values[place := names.index("Synthetic")] != "True":
                raise DeviceFault("this benchmark is only for RHX in demo mode")
            values[place] = "False"
        return values


def cortex_train(random: Random) -> Train:
    """As in the cortex example: 50 pulses at 300 Hz, in five slots, with new currents each time."""
    currents_na = [1000 * random.randint(1, 50) for _ in range(ELECTRODES)]
    channels = tuple(Channel(k + 1, each, each, 500 * (k % 5)) for k, each in enumerate(currents_na))
    return Train(channels, 167, 67, 167, 300_000, 50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--port", type=int, default=5000, help="RHX's command port; the data take the next")
    args = parser.parse_args()
    ports = {"command_port": args.port, "data_port": args.port + 1}
    driver = DemoDriver(Settings(serial="demo", step_ua=0.5, headstages=(32, 32), timeout_s=30, **ports))
    began_s, random = time.perf_counter(), Random(0)
    print(f"{driver.connect().serial}: connected in {time.perf_counter() - began_s:.2f} s")
    driver.times_s.clear()
    for _ in range(args.trials):
        driver.trial(cortex_train(random))
    print(f"{ELECTRODES} electrodes, {args.trials} trials. Seconds: first, median, worst")
    for name, label in {
        "arm": "programming",
        "disarm": "disarming",
        "trigger": "from play to the trigger",
        "stop": "a stop while armed, with no train begun",
    }.items():
        times_s = driver.times_s[name]
        print(f"{label:40} {times_s[0]:.3f} {statistics.median(times_s):.3f} {max(times_s):.3f}")


if __name__ == "__main__":
    main()
