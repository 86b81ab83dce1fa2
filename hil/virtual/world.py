"""Simulated time, the emulator, and the cable to it."""

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from random import Random

from stimloop.firmware_bridge.device import Capabilities, DeviceFault
from stimloop.hil.devices.emulator import Emulator
from stimloop.hil.output import Off, On
from stimloop.service.clock import Clock

MS = 10**6
FRAME_FAULTS = ("corrupt frame", "dropped frame", "repeated frame", "split frame", "late frame")


class WorldClock(Clock):
    """Time since some machine was switched on."""

    simulated = True

    def __init__(self, world: "World", boot: str, uptime_ns: int = 0) -> None:
        self._world, self.boot = world, boot
        self._live_began_ns, self._began_ns = world.live_ns - uptime_ns, world.true_ns - uptime_ns

    def now_ns(self) -> int:
        return self._world.true_ns - self._began_ns

    def live_ns(self) -> int:
        return self._world.live_ns - self._live_began_ns

    def wall_s(self) -> float:
        return self._world.true_ns / 1e9 + self._world.wall_offset_s

    def wait_s(self, until_ns: int) -> float:
        if until_ns > self.now_ns():
            self._world.skip(until_ns - self.now_ns())
        return 0.0


class World:
    """It is also the gate's transport, so that time passes while the driver waits for a reply."""

    def __init__(self, rng: Random, emit: Callable[[On | Off], None], device: Capabilities) -> None:
        self.live_ns = self.true_ns = 0
        self.wall_offset_s = 1.8e9
        self.fired: Counter[str] = Counter()
        self.plugged = True
        self.frame_faults: list[str | None] = []  # one is taken for each frame, either way
        self.deaf_until_ns = 0  # the host hears nothing before this
        self.emulator = Emulator(WorldClock(self, "device"), rng, emit, device)
        self._rng, self._order = rng, count()
        self._in_flight: list[tuple[int, int, bool, bytes]] = []  # when due, order, whether to the device
        self._arrived = b""

    def advance(self, span_ns: int) -> None:
        end_ns = self.live_ns + span_ns
        while True:
            self._carry(self.emulator.tick(), to_device=False)
            while self._in_flight and self._in_flight[0][0] <= self.live_ns:
                self._land()
            if self.live_ns >= end_ns:
                return
            playing_ns = self.emulator.playing_until_ns
            train_ends_ns = playing_ns and playing_ns - self.true_ns + self.live_ns
            moments = [end_ns, self.emulator.dead_man_ns, train_ends_ns]
            step_ns = min(filter(None, moments + [due for due, *_ in self._in_flight[:1]])) - self.live_ns
            self.live_ns, self.true_ns = self.live_ns + step_ns, self.true_ns + step_ns

    def skip(self, span_ns: int) -> None:
        """Pass time for the subject alone, as though every heartbeat went on."""
        while self._in_flight:
            self._land()
        self.true_ns += span_ns
        self.advance(0)

    def unplug(self) -> None:
        self.plugged, self._in_flight, self._arrived = False, [], b""

    def write(self, data: bytes) -> None:
        self._require_cable()
        self._carry(data, to_device=True)
        self.advance(0)

    def read(self, timeout_s: float) -> bytes:
        self._require_cable()
        if not self._arrived and timeout_s:
            self.advance(min(round(timeout_s * 1e9), 5 * MS))
        data, self._arrived = self._arrived, b""
        return data

    def wake_on(self) -> list[int]:
        return []

    def _require_cable(self) -> None:
        if not self.plugged:
            raise DeviceFault("the cable is out")

    def _land(self) -> None:
        _, _, to_device, data = heappop(self._in_flight)
        if to_device:
            self._carry(self.emulator.feed(data), to_device=False)
        elif self.live_ns >= self.deaf_until_ns:
            self._arrived += data

    def _carry(self, frame: bytes, *, to_device: bool) -> None:
        if not frame or not self.plugged:
            return
        pieces = [(0, frame)]
        if fault := self.frame_faults.pop(0) if self.frame_faults else None:
            self.fired[fault] += 1
            cut, late_ns = self._rng.randrange(1, len(frame) - 1), self._rng.randrange(600 * MS)
            flipped = bytes([frame[cut] ^ self._rng.randrange(1, 256)])
            pieces = {
                "corrupt frame": [(0, frame[:cut] + flipped + frame[cut + 1 :])],
                "dropped frame": [],
                "repeated frame": [(0, frame), (0, frame), (late_ns, frame)],
                "split frame": [(0, frame[:cut]), (late_ns // 30, frame[cut:])],
                "late frame": [(late_ns, frame)],
            }[fault]
        for delay_ns, piece in pieces:
            heappush(self._in_flight, (self.live_ns + delay_ns, next(self._order), to_device, piece))
