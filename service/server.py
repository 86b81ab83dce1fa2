"""A Unix socket server on one thread that never waits for a client.

Each round takes at most one message from each connection, so a flood is only one voice among the others.
"""

import os
import select
import shutil
import socket
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from stimloop.service.access import Access
from stimloop.service.dispatch import INVALID_REQUEST, Handler, failure
from stimloop.service.errors import Refusal
from stimloop.service.lock import Lock

MAX_CONNECTIONS = 64
MAX_UNSENT_BYTES = 4 * 2**20
MAX_PATH_BYTES = 107


@dataclass(eq=False)
class Connection:
    sock: socket.socket
    uid: int
    pid: int
    received: bytearray = field(default_factory=bytearray)
    unsent: bytearray = field(default_factory=bytearray)
    subscribed: bool = False
    skipping: bool = False  # the rest of a message that was too long
    held: bool = False  # not listened to until the request in hand is answered


class Server:
    def __init__(self, where: str | socket.socket, access: Access | None, max_message_bytes: int) -> None:
        """`where` is a path to bind, or a socket that systemd listens on and keeps between our runs."""
        self._max_bytes, self._undo = max_message_bytes, ExitStack()
        self._connections: list[Connection] = []
        self._caller: Connection | None = None
        self._listener = self._bind(where, access) if isinstance(where, str) else where
        self._listener.setblocking(False)

    def serve(self, handle: Handler, timeout_s: float | None, wake_on: Sequence[int] = ()) -> None:
        """Wait for a message, a readable `wake_on` descriptor or the timeout, and serve one round."""
        for connection in self._connections:
            connection.held = False
        self._round(handle, lambda line: True, timeout_s, wake_on)

    def serve_urgent(self, handle: Handler, is_urgent: Callable[[bytes], bool], wake_on: int) -> None:
        """One round from within a slow request. Any other message is left for `serve`."""
        self._round(handle, is_urgent, None, [wake_on])

    def subscribe(self, uid: int) -> None:
        """A method: send the caller every event from now on."""
        assert self._caller is not None
        self._caller.subscribed = True

    def publish(self, data: bytes) -> None:
        for connection in [each for each in self._connections if each.subscribed]:
            self._send(connection, data)

    def close(self) -> None:
        for connection in list(self._connections):
            self._drop(connection)
        self._listener.close()
        self._undo.close()

    def _bind(self, path: str, access: Access | None) -> socket.socket:
        if len(os.fsencode(path)) > MAX_PATH_BYTES:
            raise Refusal(f"{path}: a socket's path holds {MAX_PATH_BYTES} bytes; use a shorter --dir")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        lock = Lock(path + ".lock", f"{path} is in use; end that process, or choose another --dir")
        self._undo.callback(lock.release)
        if os.path.exists(path):
            os.unlink(path)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        self._undo.callback(os.unlink, path)
        os.chmod(path, 0o660 if access else 0o600)
        if access:
            shutil.chown(path, group=access.group)
        listener.listen(MAX_CONNECTIONS)
        return listener

    def _round(
        self,
        handle: Handler,
        is_due: Callable[[bytes], bool],
        timeout_s: float | None,
        wake_on: Sequence[int],
    ) -> None:
        # A client that is not reading its replies is not listened to.
        heard = [each for each in self._connections if not (each.unsent or each.held)]
        backlog = [each for each in heard if b"\n" in each.received]
        watched: list[int | socket.socket] = [self._listener, *wake_on, *(each.sock for each in heard)]
        blocked = [each.sock for each in self._connections if each.unsent]
        readable, writable, _ = select.select(watched, blocked, [], 0 if backlog else timeout_s)
        turns = [each for each in self._connections if each in backlog or each.sock in readable + writable]
        # Newcomers go first: a stop is nearly always on a new connection.
        for connection in (self._accept() if self._listener in readable else []) + turns:
            if connection in self._connections:
                self._turn(connection, handle, is_due)

    def _accept(self) -> list[Connection]:
        new: list[Connection] = []
        while len(new) < MAX_CONNECTIONS // 4:
            try:
                sock, _ = self._listener.accept()
            except OSError:
                break
            sock.setblocking(False)
            pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if len(self._connections) >= MAX_CONNECTIONS:
                self._evict()
            new.append(Connection(sock, uid, pid))
            self._connections.append(new[-1])
        return new

    def _evict(self) -> None:
        """Make room for what may be a stop: the greediest user's greediest process loses its idlest line."""
        by_user = Counter(each.uid for each in self._connections)
        by_process = Counter(each.pid for each in self._connections)
        self._drop(max(self._connections, key=lambda each: (by_user[each.uid], by_process[each.pid])))

    def _turn(self, connection: Connection, handle: Handler, is_due: Callable[[bytes], bool]) -> None:
        self._connections.remove(connection)
        self._connections.append(connection)  # keeps the list idlest first
        if connection.unsent:
            return self._send(connection, b"")
        if b"\n" not in connection.received and not self._receive(connection):
            return None
        end = connection.received.find(b"\n")
        line = bytes(connection.received[: end if end >= 0 else 0])
        too_long = (end if end >= 0 else len(connection.received)) > self._max_bytes
        if too_long or connection.skipping:
            del connection.received[: end + 1 if end >= 0 else None]
            told, connection.skipping = connection.skipping, end < 0
            if not told:
                message = f"a message holds at most {self._max_bytes} bytes"
                self._send(connection, failure(None, INVALID_REQUEST, message))
        elif end >= 0:
            connection.held = True  # while it is answered too, which keeps its replies in order
            if is_due(line):
                del connection.received[: end + 1]
                self._caller = connection
                self._send(connection, handle(line, connection.uid) if line.strip() else b"")
                connection.held = False
        return None

    def _receive(self, connection: Connection) -> bool:
        try:
            data = connection.sock.recv(65536)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data and not connection.received:
            self._drop(connection)
            return False
        connection.received += data or b"\n"  # a last message needs no line end
        return True

    def _send(self, connection: Connection, data: bytes) -> None:
        connection.unsent += data
        try:
            del connection.unsent[: connection.sock.send(connection.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            connection.unsent.clear()  # the caller left; what else it sent may be a stop, so read on
        if len(connection.unsent) > MAX_UNSENT_BYTES:
            self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        if connection in self._connections:
            self._connections.remove(connection)
            connection.sock.close()
