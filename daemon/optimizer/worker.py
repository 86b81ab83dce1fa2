"""The optimiser in a process of its own, so that a long fit is not silence and a hung one can be killed."""

import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from stimloop.daemon.optimizer.messages import Question, Reply


class Worker:
    _process: subprocess.Popen[bytes]
    _connection: Connection

    def __init__(self) -> None:
        self.bell = os.eventfd(0, os.EFD_NONBLOCK)  # readable when an answer has come
        self._courier = ThreadPoolExecutor(1)  # waits on the pipe, so that the loop never does
        self._sent: set[str] = set()
        self._start()

    def ask(self, question: Question) -> Future[Reply]:
        if self._process.poll() is not None:
            self._start()
        # A fit that went with the last question goes as an empty list, for the process still has it.
        fits = {key: [] if key in self._sent else fit for key, fit in question.fits.items()}
        question, self._sent = question._replace(fits=fits), set(fits)
        future = self._courier.submit(_exchange, self._connection, question)
        future.add_done_callback(lambda _: os.eventfd_write(self.bell, 1))
        return future

    def hush(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self.bell)

    def reset(self) -> None:
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._sent.clear()
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "stimloop.daemon.optimizer.process", str(theirs.fileno())]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)


def _exchange(connection: Connection, question: Question) -> Reply:
    try:
        connection.send(question)
        reply = connection.recv()
    except (EOFError, OSError):
        reply = "its process died"
    if not isinstance(reply, Reply):
        raise RuntimeError(reply)
    return reply
