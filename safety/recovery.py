"""Puts a damaged, missing or outdated ledger right, from its remains, its witness and the journals."""

import shutil
import uuid
from contextlib import closing
from functools import partial
from itertools import islice, zip_longest

from msgspec.structs import replace

from stimloop.firmware_bridge.stimulus import Outcome
from stimloop.safety import records
from stimloop.safety.checks import strength
from stimloop.safety.harm import Harms
from stimloop.safety.journals import Recollection
from stimloop.safety.ledger import Ledger, Ledgers
from stimloop.safety.limits import Limits
from stimloop.safety.subject import rest_ns
from stimloop.safety.upgrade import Upgrader
from stimloop.safety.witness import VERSION, Head
from stimloop.service.errors import Damaged, Refusal, StorageError

SUSPECTS = 3  # for an adverse event that follows: a pair, and a last train that may not have played


def recover(ledgers: Ledgers, maps: list[Limits], uid: int, name: str, reason: str, idle_s: int) -> None:
    """Every lost train counts as having ended `idle_s` ago."""
    try:
        ledger = ledgers.read(name, recheck=True)
    except Damaged:
        ledger = None
    if ledger and not ledger.stale:
        raise Refusal(f"the ledger of {name} is intact and up to date, so there is nothing to recover")
    end_ns = ledgers.clock.now_ns() - idle_s * 10**9
    journaled = ledgers.waiter.wait_for(partial(_in_journals, ledgers, name, ledger, maps))
    lost, last_id = journaled.trains, ledgers.witness(name).head().last_train
    recalled = [records.Recalled(each, end_ns) for each in lost]
    if ledger:
        state = ledger.subject
        dose_known = not last_id or state.knows(last_id) or any(each.id == last_id for each in lost)
        adverse = Harms(each for each in journaled.adverse if state.harms.lacks(each)).events
        ledgers.catch_up(ledger)
        if state.in_break:  # or no lost train could be dated before the restart
            ledger.record(uid, records.Attested(reason, idle_s, ledgers.clock.now_ns()))
        recovered = _recovered(reason, None if dose_known else end_ns, [*state.suspects, *lost])
        ledger.record(uid, *recalled, *adverse, recovered)
    else:
        salvaged = ledgers.waiter.wait_for(partial(_salvage, ledgers, name))
        # Only the witness can lift anything: a lift in a damaged file cannot be trusted.
        harms = Harms(each for each in [*salvaged, *journaled.adverse] if isinstance(each, records.Harm))
        ledgers.create(
            uid, name, *recalled, *harms.events, _recovered(reason, end_ns, lost or _sent(salvaged))
        )
    ledgers.forget(name)
    mended = ledgers.read(name)
    assert mended.log.head is not None
    ledgers.waiter.wait_for(partial(mended.witness.note, Head(VERSION, *mended.log.head, last_id)))
    mended.stale = ""
    ledgers.open(name, recheck=True)


def _recovered(reason: str, end_ns: int | None, sent: list[records.Intent]) -> records.Recovered:
    felt = list(islice((each for each in reversed(sent) if strength(each.train).train_fc), SUSPECTS))
    return records.Recovered(reason, end_ns, next(iter(felt), None), tuple(reversed(felt[1:])))


def _in_journals(ledgers: Ledgers, name: str, ledger: Ledger | None, maps: list[Limits]) -> Recollection:
    """Of the trains, only those that the ledger lacks, each with the longest rest that any map would need."""
    whole = Recollection([], set(), [])
    for path in (path for path, subject in ledgers.journals.subjects().items() if subject == name):
        one = ledgers.journals.recollect(path)
        whole.adverse.extend(one.adverse)
        whole.trains.extend(
            replace(each, rest_ns=max(rest_ns(each.train.duration_us, limits) for limits in maps))
            for each in one.trains
            if not (ledger and ledger.subject.knows(each.id))
        )
    return whole


def _sent(salvaged: list[records.Event]) -> list[records.Intent]:
    """Those not known to have been held back."""
    return [
        event
        for event, after in zip_longest(salvaged, salvaged[1:])
        if isinstance(event, records.Intent)
        and not (isinstance(after, records.Settled) and after.outcome == Outcome.NOT_DELIVERED)
    ]


def _salvage(ledgers: Ledgers, name: str) -> list[records.Event]:
    """Keep a copy of a damaged file, and return what can still be read in it."""
    if not (path := ledgers.path(name)).exists():
        return []
    try:
        shutil.copy(path, path.with_suffix(f".damaged-{uuid.uuid4().hex[:8]}"))
    except OSError as error:
        raise StorageError(f"{path}: cannot keep a copy ({error.strerror}); check the disk") from None
    with closing(ledgers.log(path, records.LEDGER, ledgers.clock)) as log:
        return list(map(Upgrader(), log.salvage()))
