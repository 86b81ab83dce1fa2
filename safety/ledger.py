"""The ledgers on disk: one file for each enrolled subject, held against its witness and the journals."""

import logging
import os
import re
import uuid
from contextlib import closing
from functools import partial
from pathlib import Path

from stimloop.firmware_bridge.stimulus import Outcome
from stimloop.safety import inbox, records
from stimloop.safety.harm import Harms
from stimloop.safety.journals import Journals
from stimloop.safety.records import LEDGER, Event, Harm
from stimloop.safety.subject import Subject
from stimloop.safety.upgrade import Upgrader
from stimloop.safety.waiting import Waiter
from stimloop.safety.witness import VERSION, Head, Witness
from stimloop.service.clock import Clock
from stimloop.service.errors import Damaged, Refusal, StorageError
from stimloop.service.log import Log, fingerprint
from stimloop.service.settings import suggest

MOST_OPEN = 8  # ledgers that stay read, so that a second arming is quick

logger = logging.getLogger("stimloop.gate")


class Ledger:
    """One subject's open ledger. The state changes only by what has reached the disk."""

    def __init__(self, log: Log[Event], witness: Witness, waiter: Waiter) -> None:
        self.log, self.witness, self._waiter = log, witness, waiter
        self.stale = ""  # how it is known to be out of date
        self.never_arrived: set[str] = set()  # ids that the daemon was told were not delivered
        self._fingerprint, self._last_train = fingerprint(log.path), witness.head().last_train
        stored, upgrade = log.read(), Upgrader()
        first = next(stored, None)
        if not (first and isinstance(first.event, records.Enrolled)):
            raise Damaged(f"{log.path} is damaged: it names no subject")
        self.subject = Subject(first.event)
        for record in stored:
            self.subject.apply(upgrade(record.event), record.wall_s)

    @property
    def in_step(self) -> bool:
        """Whether the file is known to be what was last read or written here."""
        return self.log.writable and fingerprint(self.log.path) == self._fingerprint

    def record(self, uid: int, *events: Event) -> None:
        if self.log.writable and not self.in_step:
            raise StorageError(f"{self.log.path} was changed or replaced while the gate was using it")
        self._waiter.wait_for(partial(self._write, uid, events))

    def share_harm(self) -> None:
        """Give the ledger and the witness whatever harm, and lifts of it, only the other one has."""
        lines = self.witness.lines()
        for line in lines:
            if self.subject.harms.lacks(line.event):
                self.record(line.uid, line.event)
        witnessed = Harms(line.event for line in lines)
        if missing := [each for each in self.subject.harms.events if witnessed.lacks(each)]:
            self._waiter.wait_for(partial(self.witness.append, os.geteuid(), *missing))

    def _write(self, uid: int, events: tuple[Event, ...]) -> None:
        for record in self.log.append(uid, *events):
            self.subject.apply(record.event, record.wall_s)
        self._fingerprint = fingerprint(self.log.path)
        if isinstance(events[-1], records.Intent):
            self._last_train = events[-1].id
        if self.log.head and not self.stale:
            try:
                self.witness.note(Head(VERSION, *self.log.head, self._last_train))
            except StorageError as error:  # the record is stored, and the next arming will insist
                logger.error("%s", error)


class Ledgers:
    def __init__(
        self,
        rig_folder: Path,
        clock: Clock,
        simulated: bool,
        log: type[Log[Event]] = Log,
        waiter: Waiter | None = None,
    ) -> None:
        self._folder, self.clock, self._simulated, self.log = rig_folder, clock, simulated, log
        self.waiter, self.journals = waiter or Waiter(), Journals(rig_folder, clock)
        self.current: Ledger | None = None
        self._open: dict[str, Ledger] = {}
        self._unrecorded: dict[str, list[tuple[int, Event]]] = {}

    def path(self, name: str) -> Path:
        return _path(self._folder, name)

    def witness(self, name: str) -> Witness:
        return Witness(self._folder, name)

    def names(self) -> set[str]:
        """Everyone whom this folder knows, even if their ledger has gone."""
        enrolled = {path.stem for path in self._folder.glob("ledgers/*.sqlite")}
        witnessed = {path.name for path in self._folder.glob("witness/*")}
        journaled = set(self.waiter.wait_for(self.journals.subjects).values())
        return enrolled | witnessed | journaled

    def require_known(self, name: str) -> None:
        if not (re.fullmatch(records.NAME, name) and (self.path(name).exists() or name in self.names())):
            raise Refusal(f"{name[:64]} is not enrolled; {suggest(name[:64], self.names())}")

    def enroll(self, uid: int, name: str) -> None:
        for known in sorted(self.names()):
            if _spellings(known) & _spellings(name):
                self._require_file(known)
                raise Refusal(f"{known} is already enrolled; use that name, so that dose and harm carry on")
        self.create(uid, name)

    def create(self, uid: int, name: str, *events: Event) -> None:
        enrolled = records.Enrolled(name, uuid.uuid4().hex, self._simulated)
        opened = records.Opened(self.clock.boot, self.clock.now_ns())
        create = partial(self.log.create, self.path(name), LEDGER, self.clock, uid, enrolled, opened, *events)
        self.waiter.wait_for(create)

    def read(self, name: str, *, recheck: bool = False) -> Ledger:
        """Make a subject's ledger the current one. This writes nothing, so it works on a full disk."""
        self.require_known(name)
        ledger = self._open.get(name)
        if not (ledger and ledger.in_step):
            self.forget(name)
            self._require_file(name)
            ledger, recheck = self.waiter.wait_for(partial(self._load, name)), True
            if len(self._open) >= MOST_OPEN:
                self.forget(next(iter(self._open)))
            self._open[name] = ledger
        if recheck and not ledger.stale:
            ledger.stale = self.waiter.wait_for(partial(self._why_stale, ledger))
        self.current = ledger
        return ledger

    def open(self, name: str, *, recheck: bool = False) -> Ledger:
        """Read a ledger, and write what a crash or a failing disk left out. Never during a train."""
        ledger = self.read(name, recheck=recheck)
        if ledger.stale:
            raise Damaged(f"the ledger of {name} is out of date: {ledger.stale}. {_advice(name)}")
        self.catch_up(ledger)
        return ledger

    def catch_up(self, ledger: Ledger) -> None:
        subject, now_ns = ledger.subject, self.clock.now_ns()
        if subject.unsettled:
            end_ns = subject.unsettled.latest_end_ns
            if subject.boot == self.clock.boot:  # the gate may have stalled between recording and sending
                end_ns = max(end_ns, now_ns)
            ledger.record(os.geteuid(), records.Settled(Outcome.UNKNOWN, end_ns))
        if subject.boot != self.clock.boot:
            ledger.record(os.geteuid(), records.Opened(self.clock.boot, now_ns))
        while waiting := self._unrecorded.get(subject.name):
            ledger.record(*waiting[0])
            del waiting[0]
        ledger.share_harm()
        if left := [each for each in inbox.holds(self._folder, subject.name) if subject.harms.lacks(each)]:
            ledger.record(os.geteuid(), *left)
            ledger.share_harm()

    def keep_harm(self, uid: int, name: str, *events: Harm | records.Lifted) -> None:
        """Store these in the witness and the ledger. Either is enough: `open` gives them to the other."""
        try:
            self.waiter.wait_for(partial(self.witness(name).append, uid, *events))
        except StorageError:
            self._defer(name, uid, *events)
            self._open_if_only_the_witness_fails(name, events)
            return
        try:
            self.open(name)
        except Refusal as error:
            logger.error("only the witness holds this for now: %s", error)

    def harms(self, name: str) -> Harms:
        """As far as they are known, whatever the state of the ledger."""
        ledger = self._open.get(name)
        known = ledger.subject.harms.events if ledger else []
        return Harms([*known, *self.witness(name).harms().events, *inbox.holds(self._folder, name)])

    def record_eventually(self, ledger: Ledger, uid: int, *events: Event) -> bool:
        """Returns False if the events had to be kept for the next `open`."""
        try:
            ledger.record(uid, *events)
        except StorageError as error:
            logger.error("%s", error)
            # An intent left open becomes unknown, which counts in full.
            later = (event for event in events if not isinstance(event, records.Settled))
            self._defer(ledger.subject.name, uid, *later)
            return False
        return True

    def forget(self, name: str) -> None:
        if ledger := self._open.pop(name, None):
            ledger.log.close()
            if ledger is self.current:
                self.current = None

    def close(self) -> None:
        for name in list(self._open):
            self.forget(name)

    def _open_if_only_the_witness_fails(self, name: str, events: tuple[Harm | records.Lifted, ...]) -> None:
        try:
            self.open(name)
        except Refusal as error:
            if name not in self._open or any(map(self._open[name].subject.harms.lacks, events)):
                raise StorageError(
                    f"it is held only until the gate restarts, so mark it again: {error}"
                ) from None

    def _defer(self, name: str, uid: int, *events: Event) -> None:
        """Keep events for the next `open`, which must succeed before this subject is armed."""
        self._unrecorded.setdefault(name, []).extend((uid, event) for event in events)

    def _require_file(self, name: str) -> None:
        if not self.path(name).exists():
            raise Damaged(f"{name} is known here, and their ledger is missing. {_advice(name)}")

    def _load(self, name: str) -> Ledger:
        try:
            ledger = Ledger(self.log(self.path(name), LEDGER, self.clock), self.witness(name), self.waiter)
        except Damaged as error:
            raise Damaged(f"{error}. {_advice(name)}") from None
        if (owner := ledger.subject.name) != name:
            raise Refusal(f"{self.path(name)} is the ledger of {owner}; give the file its own name back")
        if ledger.subject.simulated != self._simulated:
            kind = "a simulated" if ledger.subject.simulated else "a real"
            raise Refusal(f"{name} is {kind} subject and this rig is not; give each rig its own --dir")
        return ledger

    def _why_stale(self, ledger: Ledger) -> str:
        subject = ledger.subject
        harms = Harms([*subject.harms.events, *ledger.witness.harms().events])
        for path, held in self.journals.summaries(subject.name):
            if not all(map(subject.knows, held.accepted)) or any(map(harms.lacks, held.adverse)):
                return f"session {int(path.stem)} holds trains or adverse events that it lacks"
        head = ledger.witness.head()
        if head.number and not ledger.log.holds(head.number, head.digest):
            return "it lacks the last record that was written for this subject"
        return ""


def harms_on_record(rig_folder: Path, name: str, clock: Clock) -> Harms:
    """For any reader, with no gate. A ledger of version 1 has no witness until a gate has opened it."""
    witness, path = Witness(rig_folder, name), _path(rig_folder, name)
    if witness.exists() or not os.access(path, os.R_OK):
        return witness.harms()
    with closing(Log[Event](path, LEDGER, clock, unlocked=True)) as log:
        return Harms(map(Upgrader(), log.salvage()))


def _path(rig_folder: Path, name: str) -> Path:
    return rig_folder / "ledgers" / f"{name}.sqlite"


def _advice(name: str) -> str:
    return f"Run: stimloop recover {name} --reason TEXT"


def _spellings(name: str) -> set[str]:
    """Names that share one differ only by case, punctuation, leading zeros, or a letter O in a number."""
    lower = re.sub(r"(?<=.)o(?=\d)|(?<=\d)o", "0", name.lower())
    joined = re.sub(r"[-_]", "", lower)
    unpadded = (re.sub(r"(?<!\d)0+(?=\d)", "", each) for each in (lower, joined))
    return {re.sub(r"[-_]", "", each) for each in (name.lower(), *unpadded)}
