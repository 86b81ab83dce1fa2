"""The signals that end a service: never missed, and never breaking off what must be whole."""

import os
import signal
import threading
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
    """It sets no signal mask, which threads inherit and libraries may mix up."""
    came: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no handler breaks off another thread
        handlers = {each: signal.signal(each, lambda number, _: came.append(number)) for each in ENDING}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if came:
            signal.raise_signal(came[0])
