"""What a service tells systemd. `Unsupervised` is the same service run by hand."""

import logging
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import closing

from stimloop.service.access import Access
from stimloop.service.dispatch import Handler, refuse_all
from stimloop.service.errors import Refusal
from stimloop.service.server import Server

SLOW_REQUEST_S = 180  # with nothing armed: connecting to RHX, say, or reading a long ledger
EXCUSE_S = 2.0  # for which a reason not to start is taken to hold


class Unsupervised:
    def listen(self, path: str, access: Access | None, max_message_bytes: int) -> Server:
        return Server(path, access, max_message_bytes)

    def ready(self, status: str) -> None:
        logging.getLogger("stimloop").info("%s", status)

    def ping(self, timeout_s: float | None = None, grace_s: float | None = None) -> float | None:
        """Report progress, and with `grace_s` how much longer than usual a step may take from now on.

        Only the loop's own thread calls this. Returns `timeout_s`, cut to when the next ping is due.
        """
        return timeout_s

    def watched(self, handle: Handler, armed: Callable[[], object], grace_s: Callable[[], float]) -> Handler:
        """Count each answer as progress. While armed, nothing is sent first, since this may be a stop."""

        def watched(line: bytes, uid: int) -> bytes:
            if not armed():
                self.ping(grace_s=SLOW_REQUEST_S)
            reply = handle(line, uid)
            self.ping(grace_s=grace_s())
            return reply

        return watched


class Systemd(Unsupervised):
    def __init__(self, name: str) -> None:
        try:
            from systemd import daemon, journal
        except ImportError:
            raise Refusal("--systemd needs systemd-python; install stimloop with its systemd extra") from None
        descriptors = daemon.listen_fds()
        if len(descriptors) != 1 or "WATCHDOG_USEC" not in os.environ:
            raise Refusal(
                "--systemd is for a unit with one socket and WatchdogSec; see docs/reference/deploy.md"
            )
        logging.basicConfig(
            level=logging.INFO,
            format="%(message)s",
            handlers=[journal.JournalHandler(SYSLOG_IDENTIFIER=f"stimloop-{name}")],
            force=True,
        )
        self.started, self._notify = False, daemon.notify
        self._listener = socket.socket(fileno=descriptors[0])
        self._listener.set_inheritable(False)
        self._limit_s = int(os.environ["WATCHDOG_USEC"]) / 1e6
        self._due_s = self._grace_s = 0.0

    def listen(self, path: str, access: Access | None, max_message_bytes: int) -> Server:
        if (given := self._listener.getsockname()) != path:
            raise Refusal(f"the socket unit listens on {given}, but commands will look for {path}")
        return Server(self._listener.dup(), access, max_message_bytes)

    def ready(self, status: str) -> None:
        super().ready(status)
        self.started = True
        self._notify(f"READY=1\nSTATUS={status}")

    def ping(self, timeout_s: float | None = None, grace_s: float | None = None) -> float:
        now_s, grace_s = time.monotonic(), self._grace_s if grace_s is None else grace_s
        if now_s >= self._due_s or grace_s != self._grace_s:
            self._notify(f"WATCHDOG_USEC={round((self._limit_s + grace_s) * 1e6)}\nWATCHDOG=1")
            self._due_s, self._grace_s = now_s + self._limit_s / 4, grace_s
        left_s = self._due_s - now_s
        return left_s if timeout_s is None else min(timeout_s, left_s)

    def excuse(self, reason: str) -> None:
        """Tell callers why the service cannot start, and return when a later one is worth a fresh try.

        Exiting at once would restart it without end while a stimulator is switched off, and tell nobody.
        That later caller is left in the socket's queue, for the next process to answer.
        """
        logging.getLogger("stimloop").error("%s", reason)
        self._notify(f"READY=1\nSTATUS={' '.join(reason.split())}")
        with closing(Server(self._listener.dup(), None, 2**20)) as server:
            until_s = time.monotonic() + EXCUSE_S
            while (left_s := until_s - time.monotonic()) > 0:
                server.serve(refuse_all(reason), self.ping(left_s, EXCUSE_S))
        while not select.select([self._listener], [], [], self.ping(None, EXCUSE_S))[0]:
            pass
