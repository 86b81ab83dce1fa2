"""An emulated StimJim on a pseudo-terminal."""

import os
import select
import signal
from contextlib import suppress

from stimloop.hil.devices.stage import PORT, Cable, Stage
from stimloop.hil.devices.stimjim.firmware import Firmware

# A monophasic train in slot 0, running and on a trigger, and direct current on the other output.
LEFT_UNSAFE = b"S0,1,3,100000,600000000;500,0,200\nR0,0\nA1,2000\nM1,1\nU0\n"


def run(stage: Stage) -> None:
    clock, firmware, cable = stage.clock, Firmware(stage.emit), Cable(stage.folder / PORT)
    said = firmware.feed(LEFT_UNSAFE if stage.unsafe else b"", clock.now_ns())
    stage.set_live(firmware.live)
    stage.announce({"driver": "stimjim", "port": PORT})
    try:
        while True:
            if said and cable.ends:
                with suppress(BlockingIOError):  # a Teensy drops what no host reads
                    os.write(cable.ends[0], said)
            sleep_s = None if firmware.due_ns is None else clock.wait_s(firmware.due_ns)
            readable = select.select([stage.signals, *cable.ends[:1]], [], [], sleep_s)[0]
            heard = os.read(cable.ends[0], 4096) if set(readable) - {stage.signals} else b""
            for caught in os.read(stage.signals, 64) if stage.signals in readable else b"":
                if caught == signal.SIGUSR2:
                    firmware.boot(clock.now_ns())
                elif caught == signal.SIGUSR1:
                    cable.pull() if cable.ends else cable.plug()
            said = firmware.feed(heard, clock.now_ns())
            stage.set_live(firmware.live)
    finally:
        firmware.boot(clock.now_ns())
        cable.pull()
