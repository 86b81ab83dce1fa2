"""A small file beside each ledger, with a note of the ledger's last record and a copy of the subject's harm.

Its room is set aside before any arming, so a full disk cannot lose an adverse event. It shows up a ledger
that was put back from a backup. And whoever may read the journals may read it, so exports know of late harm.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from stimloop.safety.harm import Harms
from stimloop.safety.records import Harm, Lifted
from stimloop.service.errors import StorageError
from stimloop.service.log import flush_folder

VERSION = 1
HEAD_BYTES = 256  # the first line, which is written over
SPARE_BYTES = 128 * 1024


class Head(msgspec.Struct):
    version: int = VERSION
    number: int = 0  # of the ledger's last record...
    digest: bytes = b""  # ...and its digest
    last_train: str = ""  # its id


class Line(msgspec.Struct):
    uid: int
    event: Harm | Lifted


class Witness:
    """Lines of JSON, then zero bytes. A line that cannot be read is passed over: the ledger has it too."""

    def __init__(self, rig_folder: Path, subject: str) -> None:
        self.path = rig_folder / "witness" / subject

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def head(self) -> Head:
        with suppress(ValueError):
            return msgspec.json.decode(self._read()[:HEAD_BYTES], type=Head)
        return Head()

    def lines(self) -> list[Line]:
        lines = []
        for text in self._read()[HEAD_BYTES:].splitlines():
            with suppress(ValueError):
                lines.append(msgspec.json.decode(text, type=Line))
        return lines

    def harms(self) -> Harms:
        return Harms(line.event for line in self.lines())

    def note(self, head: Head) -> None:
        """Not flushed: if a power cut loses it, the witness only knows less than the ledger."""
        with self._writing() as file:
            os.pwrite(file, _padded(head), 0)

    def append(self, uid: int, *events: Harm | Lifted) -> None:
        # Each begins a line, so that one torn by a power cut cannot spoil the next.
        text = b"".join(b"\n" + msgspec.json.encode(Line(uid, event)) for event in events)
        with self._writing() as file:
            if os.pwrite(file, text, self._end()) < len(text):
                raise OSError("the disk is full")
            os.fsync(file)

    def set_room_aside(self) -> None:
        with self._writing() as file:
            if os.fstat(file).st_size < self._end() + SPARE_BYTES // 2:
                os.posix_fallocate(file, 0, self._end() + SPARE_BYTES)
                os.fsync(file)

    def _end(self) -> int:
        return max(HEAD_BYTES, len(self._read()))

    def _read(self) -> bytes:
        try:
            return self.path.read_bytes().rstrip(b"\0")
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise StorageError(f"{self.path}: cannot read the witness ({error.strerror})") from None

    @contextmanager
    def _writing(self) -> Iterator[int]:
        try:
            if not self.exists():
                self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
                self.path.touch(mode=0o640)
                self.path.chmod(0o640)  # whatever the umask
                self.path.write_bytes(_padded(Head()))
                flush_folder(self.path.parent)
            with self.path.open("r+b") as file:
                yield file.fileno()
        except OSError as error:
            raise StorageError(f"{self.path}: cannot write the witness ({error}); check the disk") from None


def _padded(head: Head) -> bytes:
    return msgspec.json.encode(head).ljust(HEAD_BYTES - 1) + b"\n"
