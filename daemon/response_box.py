"""A two-button box on a serial port, as a client of the daemon. It sends one byte for each press."""

import time
from collections.abc import Iterator

import serial

from stimloop.daemon.client import Client
from stimloop.service.errors import Refusal

TOGETHER_S = 0.25  # presses this close are both buttons at once


def relay(client: Client, port_name: str, baud: int, left: int, right: int) -> Iterator[tuple[int, str]]:
    """Yield each trial and the answer given to it, until the session finishes."""
    if left == right:
        raise Refusal("the two buttons must send different bytes")
    status = client.status()
    if not (answers := status["asks"].get("response", {}).get("words")):
        raise Refusal("a box answers a session of preferences or detections; start one first")
    words = dict(zip(((left,), (right,), tuple(sorted((left, right)))), [*answers, "repeat"], strict=False))
    with serial.Serial(port_name, baud, timeout=TOGETHER_S, exclusive=True) as port:
        for trial in client.trials():
            port.reset_input_buffer()  # a press before the prompt is no answer
            while _awaits(client, trial["number"]):
                if not (pressed := {left, right}.intersection(port.read(1))):
                    continue
                time.sleep(TOGETHER_S)
                word = words[tuple(sorted(pressed | {left, right}.intersection(port.read(port.in_waiting))))]
                try:
                    client.respond(trial["number"], word, session=status["session"])
                except Refusal as error:
                    word = f"{word} was refused ({error})"
                yield trial["number"], word


def _awaits(client: Client, trial: int) -> bool:
    status = client.status()
    return bool(status["state"] != "finished" and (status["pending"] or {}).get("number") == trial)
