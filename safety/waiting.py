"""Waiting for a slow disk or device without going deaf to a stop."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from stimloop.service.signals import ending_put_off

T = TypeVar("T")

SWITCH_S = 0.0002  # for which a busy job can keep Python from the gate's thread; the default is 5 ms


class Waiter:
    """Does each job in place. That suits simulated time, where nothing else can happen meanwhile."""

    def wait_for(self, job: Callable[[], T]) -> T:
        return job()


class Listening(Waiter):
    """Does each job on a second thread, while the gate's own thread answers stops and nothing else.

    A job works on a file or on the idle device. It touches nothing that a stop does, and never waits itself.
    """

    def __init__(self) -> None:
        # Waits for a stop or for its descriptor to be readable. Until it is set, a stop has to wait.
        self.listen: Callable[[int], None] | None = None
        self._thread, self._bell = ThreadPoolExecutor(1), os.eventfd(0, os.EFD_SEMAPHORE)
        sys.setswitchinterval(SWITCH_S)

    def wait_for(self, job: Callable[[], T]) -> T:
        with ending_put_off():  # the process may end only between jobs
            future = self._thread.submit(job)
            future.add_done_callback(lambda _: os.eventfd_write(self._bell, 1))
            while self.listen and not future.done():
                self.listen(self._bell)
            os.eventfd_read(self._bell)
            return future.result()
