"""RHX's two sockets. Whatever takes time is a generator, which yields when it has to wait."""

import socket
from collections.abc import Generator, Iterable
from typing import TypeAlias, TypeVar

from stimloop.firmware_bridge.device import DeviceFault
from stimloop.service.clock import Clock

T = TypeVar("T")
Waits: TypeAlias = Generator[None, None, T]

# Replies have no end, and success is silent. So each write closes with a question whose answer is known.
ASK_END, END = "get type;", "Return: Type ControllerStimRecord"
WRITE_BYTES = 900  # RHX parses each read as complete, so a write must fit one segment
CONNECT_S, STOP_AGAIN_S = 0.3, 0.25
# Of a run whose end RHX does not report; 0.2 s has been seen. An upload made sooner could hang RHX.
WIND_DOWN_S = 0.5
# In an overrun RHX also sends this unasked, again and again, until the controller has stopped.
NOT_RUNNING = "Board must be running in order to stop"
STOPPED = (
    "RHX has stopped running; see its window. If that was during a train, direct current may have flowed: "
    "check the subject and the electrodes"
)
READ_BYTES = 2**20


def pause(clock: Clock, time_s: float) -> Waits[None]:
    until_ns = clock.live_ns() + time_s * 1e9
    while clock.live_ns() < until_ns:
        yield


def number(text: str) -> float:
    try:
        if 0 <= (value := float(text)) <= 1e6:
            return value
    except ValueError:
        pass
    raise DeviceFault(f"RHX holds {text} where a number belongs; restart RHX")


class Port:
    """Closed only when it has failed, because a person must then let the next client in."""

    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        self.sock: socket.socket | None = None

    def open(self) -> None:
        try:
            self.sock = socket.create_connection(self._address, CONNECT_S)
            self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.sock.setblocking(False)
        except OSError as error:
            raise self._lost(error) from None

    def write(self, text: str) -> None:
        try:
            self._opened().sendall(text.encode())
            self._acknowledge_at_once()
        except OSError as error:
            raise self._lost(error) from None

    def read(self) -> bytes:
        try:
            if data := self._opened().recv(READ_BYTES):
                self._acknowledge_at_once()
                return data
            raise ConnectionResetError("it closed the connection")
        except BlockingIOError:
            return b""
        except OSError as error:
            raise self._lost(error) from None

    def close(self) -> None:
        if self.sock:
            self.sock.close()
        self.sock = None

    def _acknowledge_at_once(self) -> None:
        """RHX holds each reply until the last is acknowledged, which Linux would put off for 40 ms.

        The option does not last, so it is set after each use of the socket.
        """
        self._opened().setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _opened(self) -> socket.socket:
        if not self.sock:
            raise ConnectionError("not connected")
        return self.sock

    def _lost(self, error: OSError) -> DeviceFault:
        self.close()
        host, port = self._address
        return DeviceFault(
            f"no link to RHX at {host}:{port} ({error}); in RHX, click Connect under Remote TCP Control"
        )


class Link:
    """The command port."""

    def __init__(self, port: Port, clock: Clock) -> None:
        self.port, self._clock = port, clock
        self.version = ""
        self.running = False  # from our command to run, until that run has wound down
        self._heard, self._writes = "", 0  # since the last whole reply

    def open(self) -> None:
        self.port.open()
        self.version, self.running, self._heard, self._writes = "", False, "", 0

    def listen(self) -> None:
        self._heard += self.port.read().decode(errors="replace")
        if self.running and (ended := f"Return: Version {self.version}") in self._heard:
            self.running, self._heard = False, self._heard.replace(ended, "")

    def ask(self, commands: Iterable[str]) -> Waits[str]:
        """One write at a time, each of whole commands."""
        writes, reply = [""], ""
        for command in commands:
            if len((writes[-1] + command).encode()) > WRITE_BYTES:
                writes.append("")
            writes[-1] += f"{command};"
        for text in filter(None, writes):
            self._write(text)
            reply += yield from self.answers()
        return reply

    def answers(self) -> Waits[str]:
        """Wait until RHX has obeyed every write so far."""
        while self._unanswered():
            yield
        return self._take()

    def tell(self, *commands: str) -> Waits[None]:
        complaint = yield from self.ask(commands)
        if NOT_RUNNING in complaint:
            raise DeviceFault(STOPPED)
        if complaint:
            raise DeviceFault(f"RHX refused a command: {complaint[:200]}")

    def get(self, *names: str) -> Waits[list[str]]:
        reply = yield from self.ask(f"get {name}" for name in names)
        complaint, *returns = reply.split("Return: ")
        pairs = [each.partition(" ") for each in returns]
        if complaint or [key.lower() for key, _, _ in pairs] != [n.split(".")[-1].lower() for n in names]:
            raise DeviceFault(f"RHX answered {reply[:200]!r} when asked for {names[0]}")
        return [value for _, _, value in pairs]

    def stopped(self) -> Waits[bool]:
        """Whether the run has been told to stop, by anyone. It may not have wound down."""
        yield from self.answers()
        return "RunMode Stop" in (yield from self.ask(["get runmode"]))

    def require_run_ended(self) -> None:
        if self.running:  # after `stop`
            raise DeviceFault("RHX has not ended its last run; close any error in its window, or restart it")

    def run(self) -> None:
        """RHX holds back the rest of this write until the run has wound down, whoever ends it."""
        self.require_run_ended()
        self.running = True
        self.port.write("set runmode run;get version;")

    def stop(self) -> Waits[None]:
        """Not during a train: a phase would stay on. It goes out even while a write is unanswered."""
        ours, stops, again_ns = self.running, 0, 0.0
        refusals, quiet_ns = 0, 0.0
        while not stops or self.running or self._unanswered():
            if (count := self._heard.count(NOT_RUNNING)) > refusals:
                refusals, quiet_ns = count, self._clock.live_ns() + WIND_DOWN_S * 1e9
            if refusals >= stops > 0 and not self._unanswered():
                if self._clock.live_ns() >= quiet_ns:
                    break  # after an overrun, a dialog or a stuck thread keeps RHX from reporting the end
            elif self._clock.live_ns() >= again_ns:  # one that RHX read together with a run is held back too
                self._write("set runmode stop;")
                stops, again_ns = stops + 1, self._clock.live_ns() + STOP_AGAIN_S * 1e9
            yield
        if self._take().count(NOT_RUNNING) < stops and not ours:
            yield from pause(self._clock, WIND_DOWN_S)
            self._take()  # what it held back for the client before us

    def _write(self, text: str) -> None:
        self._writes += 1
        self.port.write(text + ASK_END)

    def _unanswered(self) -> bool:
        return self._heard.count(END) < self._writes

    def _take(self) -> str:
        reply, self._heard, self._writes = self._heard.replace(END, ""), "", 0
        return reply
