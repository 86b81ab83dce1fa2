"""An NI card with a stimulator on each of two outputs, reached through a stand-in for `nidaqmx`."""

import os
import select
import signal
from pathlib import Path
from typing import Any

from stimloop.hil.devices.nidaqmx.card import MA_PER_VOLT, NAME, Card
from stimloop.hil.devices.nidaqmx.stand_in.nidaqmx.link import SOCKET_ENV
from stimloop.hil.devices.remote import Server
from stimloop.hil.devices.remote_input import CUTOFF
from stimloop.hil.devices.stage import PORT, Stage


def run(stage: Stage) -> None:
    card = Card(stage.emit, stage.clock.now_ns)
    server = Server(stage.folder / PORT, card)
    if stage.unsafe:
        card.play_for_ever(os.getpid())
    stage.set_live(card.live)
    scale = {"ma_per_volt": MA_PER_VOLT, "zero_error_mv": 2, "range_v": 5}
    path = stage.path_with(Path(__file__).with_name("stand_in"))
    stage.announce(
        {"driver": "nidaqmx", "name": NAME, **scale, "hardware_cutoff": CUTOFF},
        {"PYTHONPATH": path, SOCKET_ENV: str(stage.folder / PORT)},
    )
    try:
        while True:
            watched: list[Any] = [stage.signals, *server.sockets()]
            readable = select.select(watched, [], [], 0.02)[0]
            card.advance()
            card.clear_tasks_of(lambda pid: not Path(f"/proc/{pid}").exists())
            server.serve(readable)
            for caught in os.read(stage.signals, 64) if stage.signals in readable else b"":
                if caught == signal.SIGUSR1:
                    server.plugged = not server.plugged
                    card.reset()
                elif caught == signal.SIGUSR2:
                    card.power_cycle()
            stage.set_live(card.live)
    finally:
        card.power_cycle()
