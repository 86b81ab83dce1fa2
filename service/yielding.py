"""Lets the main thread run while another works through many records.

SQLite and hashlib let go of Python's lock for microseconds at a time. A waiting thread then wakes too late to
take it, and never waits long enough to demand it. Only a real sleep hands it over.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

STRETCH_S, SLEEP_S = 0.0002, 0.00001


def yielding(items: Iterable[T]) -> Iterator[T]:
    in_background = threading.current_thread() is not threading.main_thread()
    due_s = time.perf_counter() + STRETCH_S
    for item in items:
        yield item
        if in_background and time.perf_counter() > due_s:
            time.sleep(SLEEP_S)
            due_s = time.perf_counter() + STRETCH_S
