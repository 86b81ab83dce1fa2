"""The emulated RHX's two loopback ports. Each takes one client, and then stops listening."""

import select
import socket
from contextlib import suppress
from random import Random

from stimloop.hil.devices.rhx.program import STATUS, Program
from stimloop.service.clock import Clock

PORTS = range(6000, 10_000)  # clear of RHX's defaults, and within its cap on the data port
OVERRUN_BYTES = 2**24


class Door:
    def __init__(self) -> None:
        self._listener, self._listening = socket.socket(), False
        self.client: socket.socket | None = None
        for self.port in Random().sample(PORTS, len(PORTS)):
            with suppress(OSError):
                self._listener.bind(("127.0.0.1", self.port))
                break
        else:
            raise OSError(f"no loopback port is free from {PORTS[0]} to {PORTS[-1]}")
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # to listen again after a client

    def sockets(self) -> list[socket.socket]:
        if self.client:
            return [self.client]
        return [self._listener] if self._listening else []

    def listen(self) -> None:
        if not self.client:
            self._listener.listen(1)
            self._listening = True

    def read(self, readable: list[object]) -> bytes:
        if self._listener in readable:
            client = self._listener.accept()[0]
            self.hang_up()
            self.client = client
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.setblocking(False)
        elif self.client and self.client in readable:
            with suppress(OSError):
                if data := self.client.recv(65536):
                    return data
            self.hang_up()
        return b""

    def write(self, data: bytes | bytearray) -> int:
        """Returns how much is done with."""
        try:
            return self.client.send(data) if self.client and data else len(data)
        except BlockingIOError:
            return 0
        except OSError:
            self.hang_up()
            return len(data)

    def hang_up(self) -> None:
        if self._listening:
            self._listener.shutdown(socket.SHUT_RDWR)  # it keeps the port
        if self.client:
            self.client.close()
        self.client, self._listening = None, False

    def close(self) -> None:
        self.hang_up()
        self._listener.close()


class Server:
    def __init__(self, program: Program, clock: Clock) -> None:
        self.program, self._clock = program, clock
        self.commands, self.data = Door(), Door()
        self.commands.listen()

    def wait(self, *others: int) -> list[object]:
        watched: list[socket.socket | int] = [*self.commands.sockets(), *self.data.sockets(), *others]
        return list(select.select(watched, [], [], 0.008)[0])

    def turn(self, readable: list[object]) -> None:
        program, values = self.program, self.program.values
        program.advance(self._clock.now_ns())
        self.data.read(readable)
        if self.data.client or values[STATUS] == "Connected":
            values[STATUS] = "Connected" if self.data.client else "Disconnected"
        program.hear(self.commands.read(readable).decode(errors="replace"))
        if values[STATUS] == "Pending" and values["tcpwaveformdataoutputport"] == self.data.port:
            self.data.listen()
        del program.stream[: self.data.write(program.stream)]
        if len(program.stream) > OVERRUN_BYTES:
            program.stream.clear()
            program.overrun()

    def answer(self) -> None:
        self.program.replies = self.program.replies[self.commands.write(self.program.replies.encode()) :]

    def pull(self) -> None:
        self.commands.hang_up()
        self.data.hang_up()
        self.program.values[STATUS] = "Disconnected"
