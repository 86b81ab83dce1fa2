"""The signals that end a service: never missed, and never breaking off what must be whole."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

ENDING = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT}


def signal_bell() -> int:
    """A descriptor to wait on. Python alone would sleep through a signal that comes just before a wait."""
    bell, ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(ring)
    return bell


@contextmanager
def ending_put_off() -> Iterator[None]:
    """A thread that is started meanwhile inherits this for good."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
