"""What the daemon's journals know of a subject, read for the gate.

They are not trusted, and need not be: they can only block an arming, add to a dose or lower a ceiling.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from stimloop.firmware_bridge.stimulus import Outcome, Stimulus
from stimloop.safety import records
from stimloop.safety.upgrade import Upgrader
from stimloop.safety.views import Standing
from stimloop.service.clock import Clock
from stimloop.service.errors import StorageError
from stimloop.service.log import Format, Log, fingerprint
from stimloop.service.yielding import yielding

# The few events and fields of `daemon/session/events.py` that matter here. The rest are passed over.


class Started(Struct, tag=True):
    subject: records.Name


class Offer(Struct):
    train: Stimulus


class Proposed(Struct, tag=True):
    blocks: list[Offer]


class Sending(Struct, tag=True):
    id: str


class Judged(Struct, tag=True):
    refusal: str | None


class Delivery(Struct, tag=True):
    outcome: Outcome


class Noted(Struct, tag=True):
    standing: Standing


Event = Started | Proposed | Sending | Judged | Delivery | Noted
_PART = Format("journal", application_id=0, version=0, events=Event)


class Recollection(NamedTuple):
    trains: list[records.Intent]  # that reached the subject or may have; only the id and the train are known
    accepted: set[str]  # the ids of those that the gate is known to have taken
    adverse: list[records.Adverse]


class Journals:
    def __init__(self, rig_folder: Path, clock: Clock) -> None:
        self._folder, self._clock = rig_folder / "sessions", clock
        self._subjects: dict[Path, tuple[object, str]] = {}  # with the file's fingerprint
        self._summaries: dict[Path, tuple[object, Recollection]] = {}  # likewise, and without the trains

    def subjects(self) -> dict[Path, str]:
        """Whose each journal is, from the oldest to the latest."""
        paths = [each for each in self._folder.glob("*.sqlite") if each.stem.isdecimal()]
        paths.sort(key=lambda path: int(path.stem))
        for path in yielding(paths):
            now = fingerprint(path)
            if path not in self._subjects or self._subjects[path][0] != now:
                first = next(self._events(path), None)
                self._subjects[path] = now, first.subject if isinstance(first, Started) else ""
        return {path: self._subjects[path][1] for path in paths if self._subjects[path][1]}

    def summaries(self, subject: str) -> Iterator[tuple[Path, Recollection]]:
        """Without the trains. A journal is read again only when it has changed."""
        for path in (path for path, whose in self.subjects().items() if whose == subject):
            now = self._subjects[path][0]
            if path not in self._summaries or self._summaries[path][0] != now:
                self._summaries[path] = now, self.recollect(path)._replace(trains=[])
            yield path, self._summaries[path][1]

    def recollect(self, path: Path) -> Recollection:
        trains: dict[str, records.Intent] = {}
        accepted: set[str] = set()
        adverse = Counter[records.Adverse]()  # version 1 can hold the same event twice
        blocks: list[Offer] = []  # of the latest trial, still to be given
        id = ""  # of the request that awaits its verdict or its outcome
        for event in self._events(path):
            match event:
                case Proposed():
                    blocks = event.blocks
                case Sending(id) if blocks:
                    trains[id] = records.Intent(id, "", blocks[0].train, rest_ns=0, at_ns=0, latest_end_ns=0)
                case Judged(refusal=None):
                    accepted.add(id)
                case Delivery(Outcome.NOT_DELIVERED):
                    trains.pop(id, None)
                case Delivery():
                    accepted.add(id)
                    blocks = blocks[1:]
                case Noted(standing):
                    adverse |= Counter(standing.adverse)
        blamed = [trains[each.id] for each in adverse if each.id in trains]
        events: list[records.Event] = [*blamed, *adverse.elements()]
        found = [each for each in map(Upgrader(), events) if isinstance(each, records.Adverse)]
        return Recollection(list(trains.values()), accepted & trains.keys(), found)

    def _events(self, path: Path) -> Iterator[Event]:
        """With no lock, so that the daemon is never held up, and as much as a damaged journal still has."""
        with suppress(StorageError), closing(Log[Event](path, _PART, self._clock, unlocked=True)) as log:
            yield from log.salvage()
