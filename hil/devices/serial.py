"""The emulator of our own protocol, on a pseudo-terminal."""

import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from random import Random

from msgspec.structs import replace

from stimloop.firmware_bridge import protocol
from stimloop.hil.devices.emulator import CAPABILITIES, Emulator
from stimloop.hil.devices.stage import PORT, Cable, Stage
from stimloop.service.clock import Clock

MAX_UNSENT_BYTES = 2**18


def run(stage: Stage) -> None:
    serve(stage, lambda: stage.announce({"port": PORT, "emulated": True}))


def serve(stage: Stage, plugged_in: Callable[[], None]) -> None:
    clock, physiology, signals = stage.clock, stage.physiology, stage.signals
    capabilities = replace(CAPABILITIES, recorded_channels=physiology.channels if physiology else 0)
    emulator, cable, unsent = (
        Emulator(clock, Random(), stage.emit, capabilities),
        Cable(stage.folder / PORT),
        bytearray(),
    )
    if stage.unsafe:
        emulator.play_unwatched()
    stage.set_live(stage.unsafe)
    plugged_in()
    try:
        while True:
            recording = physiology and emulator.dead_man_ns is not None
            sleep_s = (0.001 if clock.simulated else 0.01) if recording else _sleep_s(emulator, clock)
            readable = select.select([signals, *cable.ends[:1]], cable.ends[: bool(unsent)], [], sleep_s)[0]
            heard = os.read(cable.ends[0], 65536) if cable.ends and cable.ends[0] in readable else b""
            if physiology and emulator.dead_man_ns is None:
                physiology.rest()
            elif physiology:
                unsent += b"".join(protocol.encode(0, block) for block in physiology.record(clock.now_ns()))
            unsent += emulator.feed(heard)
            stage.set_live(emulator.playing_until_ns is not None)
            with suppress(BlockingIOError):  # it does not wait for a host that is not reading
                del unsent[: os.write(cable.ends[0], unsent) if cable.ends and unsent else None]
            del unsent[:-MAX_UNSENT_BYTES]
            for caught in os.read(signals, 64) if signals in readable else b"":
                if caught == signal.SIGUSR1:
                    (cable.pull if cable.ends else cable.plug)()
                elif caught == signal.SIGUSR2:
                    emulator.reset()
    finally:
        emulator.reset()
        cable.pull()


def _sleep_s(emulator: Emulator, clock: Clock) -> float | None:
    waits_s = []
    if emulator.playing_until_ns is not None:
        waits_s.append(clock.wait_s(emulator.playing_until_ns))
    if emulator.dead_man_ns is not None:
        waits_s.append(max(0.0, (emulator.dead_man_ns - clock.live_ns()) / 1e9))
    return min(waits_s, default=None)
