"""Where recordings come from: the device, by way of the gate, or a Lab Streaming Layer stream."""

import socket
from contextlib import suppress
from typing import Protocol

import numpy as np

from stimloop.daemon.recording.buffer import Block
from stimloop.daemon.recording.lsl import LslFeed
from stimloop.daemon.study.schema import Study
from stimloop.firmware_bridge import protocol
from stimloop.firmware_bridge.device import Samples


class Feed(Protocol):
    def read(self) -> list[Block]:
        """What has come since the last call. It never waits; trouble shows as missing samples."""

    def close(self) -> None: ...


def open_feed(gate_path: str, study: Study) -> Feed:
    return LslFeed(study) if study.recording.lsl_stream else GateFeed(gate_path)


def block_of(samples: Samples) -> Block:
    step_uv, counts = samples.step_nv / 1000, np.frombuffer(samples.data, "<i2").reshape(-1, samples.channels)
    return Block(
        samples.first, samples.rate_hz, counts.T * np.float32(step_uv), 32767 * step_uv, samples.train_began
    )


class GateFeed:
    """A connection of its own, which carries the device's frames after one request."""

    def __init__(self, path: str) -> None:
        self._path, self._decoder = path, protocol.Decoder()
        self._sock: socket.socket | None = None

    def read(self) -> list[Block]:
        data = b""
        try:
            if self._sock is None:
                self._sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                self._sock.connect(self._path)
                self._sock.send(b'{"jsonrpc":"2.0","method":"samples"}\n')
            with suppress(BlockingIOError):
                while piece := self._sock.recv(2**20):
                    data += piece
                self.close()
        except OSError:
            self.close()
        return [block_of(each) for _, each in self._decoder.feed(data) if isinstance(each, Samples)]

    def close(self) -> None:
        if self._sock:
            self._sock.close()
        self._sock = None
