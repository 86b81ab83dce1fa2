"""Work that a signal must not break off."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

ENDING = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT}


@contextmanager
def ending_put_off() -> Iterator[None]:
    """A thread that is started meanwhile inherits this for good."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
