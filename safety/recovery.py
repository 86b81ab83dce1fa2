"""Puts a damaged, missing or outdated ledger right, from its remains, its witness and the journals."""

import shutil
import uuid
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from stimloop.safety import records
from stimloop.safety.harm import Harms
from stimloop.safety.journals import Recollection
from stimloop.safety.ledger import Ledgers
from stimloop.safety.limits import Limits
from stimloop.safety.subject import rest_ns
from stimloop.safety.upgrade import Upgrader
from stimloop.safety.witness import VERSION, Head
from stimloop.service.errors import Damaged, Refusal, StorageError


def recover(ledgers: Ledgers, maps: list[Limits], uid: int, name: str, reason: str, idle_s: int) -> None:
    """Every lost train counts as having ended `idle_s` ago."""
    try:
        ledger = ledgers.read(name, recheck=True)
    except Damaged:
        ledger = None
    if ledger and not ledger.stale:
        raise Refusal(f"the ledger of {name} is intact and up to date, so there is nothing to recover")
    end_ns = ledgers.clock.now_ns() - idle_s * 10**9
    journaled = ledgers.waiter.wait_for(partial(_in_journals, ledgers, name))
    lost = [
        replace(each, rest_ns=max(rest_ns(each.train.duration_us, limits) for limits in maps))
        for each in journaled.trains
        if not (ledger and ledger.subject.knows(each.id))
    ]
    recalled = [records.Recalled(each, end_ns) for each in lost]
    last_id = ledgers.witness(name).head().last_train
    if ledger:
        dose_known = not last_id or ledger.subject.knows(last_id) or any(each.id == last_id for each in lost)
        last = next(reversed(lost or ledger.subject.suspects), None)
        recovered = records.Recovered(reason, None if dose_known else end_ns, last)
        adverse = Harms(each for each in journaled.adverse if ledger.subject.harms.lacks(each)).events
        ledgers.catch_up(ledger)
        if ledger.subject.in_break:  # or no lost train could be dated before the restart
            ledger.record(uid, records.Attested(reason, idle_s, ledgers.clock.now_ns()))
        ledger.record(uid, *recalled, *adverse, recovered)
    else:
        salvaged = ledgers.waiter.wait_for(partial(_salvage, ledgers, name))
        # Only the witness can lift anything: a lift in a damaged file cannot be trusted.
        harms = Harms(each for each in [*salvaged, *journaled.adverse] if isinstance(each, records.Harm))
        intents = [each for each in salvaged if isinstance(each, records.Intent)]
        last = next((each for each in intents if each.id == last_id), next(reversed(lost or intents), None))
        ledgers.create(uid, name, *recalled, *harms.events, records.Recovered(reason, end_ns, last))
    ledgers.forget(name)
    mended = ledgers.read(name)
    assert mended.log.head is not None
    ledgers.waiter.wait_for(partial(mended.witness.note, Head(VERSION, *mended.log.head, last_id)))
    mended.stale = ""
    ledgers.open(name, recheck=True)


def _in_journals(ledgers: Ledgers, name: str) -> Recollection:
    whole = Recollection([], set(), [])
    for path, subject in ledgers.journals.subjects().items():
        if subject == name:
            one = ledgers.journals.recollect(path)
            whole.trains.extend(one.trains)
            whole.adverse.extend(one.adverse)
    return whole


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
