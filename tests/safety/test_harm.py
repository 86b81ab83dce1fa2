"""Harm through the gate's requests: slips of the operator, a failing disk, and files that are put back."""

import json
import shutil
from decimal import Decimal

import pytest
from msgspec.structs import replace

from stimloop.daemon.session import events
from stimloop.firmware_bridge.stimulus import Channel, Outcome, Train
from stimloop.hil.virtual.rig import ROLES, SUBJECT, UID
from stimloop.safety import inbox
from stimloop.safety import ledger as ledger_module
from stimloop.safety.records import Adverse
from stimloop.safety.server import methods
from stimloop.safety.views import Standing
from stimloop.safety.witness import Witness
from stimloop.service.dispatch import Dispatcher
from stimloop.service.errors import Refusal
from stimloop.service.log import Log

MS, S, DAY = 10**6, 10**9, 86_400


def train(current_ua=10, pulses=10, electrode=1):
    return Train((Channel(electrode, current_ua * 1000, current_ua * 1000),), 100, 0, 100, 100_000, pulses)


def give(rig, id, *args, subject=SUBJECT):
    """In an arming of its own."""
    rig.seat(subject)
    rig.measure()
    rig.arm()
    token = rig.call("claim", subject=subject)["token"]
    try:
        rig.call("deliver", token=token, subject=subject, id=id, train=train(*args))
        rig.run(200 * MS)
    finally:
        rig.call("stop")


def in_force(rig, subject=SUBJECT):
    return [each["type"] for each in rig.call("harm", subject=subject)["harm"]]


def tell(rig, key="k", given=None, **more):
    blamed = {"id": "a", "train": given or train()}
    rig.call("side_effect", subject=SUBJECT, key=key, name="pain", value=4, blamed=blamed, **more)


def dose_uc(rig):
    rig.measure()
    rig.arm()
    dose = rig.call("status")["dose"][0]["total_uc"]
    rig.call("stop")
    return dose


def journal(rig, number, *more, subject=SUBJECT):
    path = rig.folder / f"sessions/{number:04}.sqlite"
    Log.create(path, events.JOURNAL, rig.clock, UID, events.Started(subject, "", 0, 1, ""), *more)


def sent(id, given=None, outcome=Outcome.DELIVERED):
    offer = events.Offer({}, given or train())
    asked = events.Proposed(1, "manual", (offer,)), events.Sending(1, id)
    return (*asked, events.Judged(1, None), events.Delivery(1, outcome)) if outcome else asked


@pytest.fixture
def ledger(rig):
    return rig.folder / f"ledgers/{SUBJECT}.sqlite"


@pytest.fixture
def witness(rig):
    return rig.folder / "witness" / SUBJECT


def test_a_side_effect_bars_until_it_is_amended_or_lifted_and_telling_again_changes_nothing(rig):
    tell(rig)
    rig.reboot(DAY * S)
    rig.restart()
    with pytest.raises(Refusal, match="side_effect pain = 4: 1 nC on electrode 1"):
        give(rig, "b")
    give(rig, "c", 9)
    give(rig, "d", 10, 10, 2)
    tell(rig, amended=True)
    tell(rig, "again")
    assert in_force(rig) == ["SideEffect"]
    rig.call("lift", subject=SUBJECT, reason="reviewed")
    for key in ("k", "again"):
        tell(rig, key)
    give(rig, "e")


def test_a_side_effect_is_not_written_during_a_train_and_halts_the_gate_if_it_cannot_be(rig):
    with pytest.raises(Refusal, match="no current"):
        tell(rig, given=train(0))
    rig.claim()
    rig.own("deliver", id="a", train=train())
    with pytest.raises(Refusal, match="under way"):
        tell(rig)
    rig.run(200 * MS)
    rig.disk.full = True
    with pytest.raises(Refusal, match="disk is full"):
        tell(rig)
    assert not rig.call("status")["armed"]


def test_a_side_effect_of_a_whole_run_disarms_and_holds(rig):
    rig.arm()
    rig.call("side_effect", subject=SUBJECT, key="k", name="burning", value=3, blamed=None)
    with pytest.raises(Refusal, match="subject is held: burning was graded 3"):
        rig.arm()


def test_the_daemon_cannot_lift_an_adverse_event_by_naming_its_key(rig):
    give(rig, "a")
    rig.call("adverse", subject=SUBJECT)
    tell(rig, rig.call("standing", subject=SUBJECT)["adverse"][0]["key"], amended=True)
    assert in_force(rig) == ["Adverse"]


def test_one_harm_can_be_lifted_by_its_number(rig):
    give(rig, "a")
    tell(rig)
    rig.call("adverse", subject=SUBJECT)
    with pytest.raises(Refusal, match="no harm numbered 3"):
        rig.call("lift", subject=SUBJECT, reason="x", only=3)
    assert [each["type"] for each in rig.call("lift", subject=SUBJECT, reason="x", only=2)] == ["Adverse"]
    assert in_force(rig) == ["SideEffect"]


@pytest.mark.parametrize("named", ["other", "unknown", "new"])
@pytest.mark.parametrize("restarted", [False, True])
def test_an_event_under_another_name_holds_whoever_was_on_the_rig(rig, named, restarted):
    for name in ("other", "new"):
        rig.call("enroll", subject=name)
    give(rig, "a", subject="other")
    give(rig, "b")
    if restarted:
        journal(rig, 1)
        rig.restart()
    with pytest.raises(Refusal, match=f"output is off.*CHECK THE NAME.* is subject, not {named}"):
        rig.call("adverse", subject=named)
    assert in_force(rig, "other") == (["Adverse"] if named == "other" else [])
    rig.restart()
    with pytest.raises(Refusal, match="subject is held"):
        rig.arm()
    rig.call("adverse", subject=SUBJECT)
    assert in_force(rig) == ["Adverse"]
    rig.arm()


def test_lifting_a_hold_leaves_real_harm(rig):
    rig.call("enroll", subject="other")
    give(rig, "a", subject="other")
    give(rig, "b")
    rig.call("adverse", subject=SUBJECT)
    with pytest.raises(Refusal, match="CHECK THE NAME"):
        rig.call("adverse", subject="other", blamed={"id": "a", "train": train()})
    rig.call("lift", subject=SUBJECT, reason="it was the other's")
    assert in_force(rig) == ["Adverse"]


def test_an_event_blamed_on_a_sham_holds_the_subject(rig):
    give(rig, "a")
    with pytest.raises(Refusal, match="no stimulus with any current"):
        rig.call("adverse", subject=SUBJECT, blamed={"id": "sham", "train": replace(train(), channels=())})
    assert in_force(rig) == ["Hold"]


def test_an_event_left_while_the_gate_was_down_holds_the_named_subject_and_the_latest(rig):
    rig.call("enroll", subject="other")
    give(rig, "a")
    journal(rig, 1, *sent("a"))
    assert "blocked for other and subject" in inbox.leave(rig.folder, "other", "caf\udce9")
    assert "blocked for subject." in inbox.leave(rig.folder, "../typo", "")
    assert "NOT RECORDED" in inbox.leave(rig.folder / "no such folder", "other", "")
    with pytest.raises(Refusal, match="while the gate could not be reached"):
        rig.arm()
    rig.call("adverse", subject=SUBJECT)
    rig.restart()
    assert (in_force(rig), rig.call("harm", subject="other")["harm"][0]["note"]) == (["Adverse"], "caf?")


@pytest.mark.parametrize("journaled", [True, False])
def test_after_a_recovery_the_blame_passes_over_shams_and_takes_in_a_whole_pair(rig, ledger, journaled):
    given = {"old": 1, "weak": 6, "strong": 10, "last": 12, "sham": 0}
    for id, current_ua in given.items():
        give(rig, id, current_ua)
    rig.claim()
    rig.stop_before_send = True
    rig.own("deliver", id="held_back", train=train(2))
    if journaled:
        journal(rig, 1, *(event for id, ua in given.items() for event in sent(id, train(ua))))
    ledger.write_bytes(ledger.read_bytes().replace(b"stopped", b"STOPPED"))
    rig.call("recover", subject=SUBJECT, reason="edited")
    assert rig.call("adverse", subject=SUBJECT)[4] == 4800
    assert rig.call("standing", subject=SUBJECT)["adverse"][0]["id"] == "last"


def test_an_event_whose_trial_was_not_found_holds_the_subject(rig):
    give(rig, "a")
    assert "typo is not enrolled" in rig.call("hold", subject="typo")
    rig.call("lift", subject=SUBJECT, reason="a slip")
    assert "subject cannot be armed until" in rig.call("hold", subject=SUBJECT, note="trial 99")
    assert in_force(rig) == ["Hold"]


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [("S01", "S1", True), ("S01", "s_001", True), ("S01", "SO1", True), ("P1-02", "P1-2", True),
     ("P1-02", "P102", True), ("S10", "S1", False), ("S10", "S100", False), ("Bob", "Bb", False)],
)  # fmt: skip
def test_near_duplicate_names(rig, first, second, alike):
    rig.call("enroll", subject=first)
    if alike:
        with pytest.raises(Refusal, match=f"{first} is already enrolled"):
            rig.call("enroll", subject=second)
    else:
        rig.call("enroll", subject=second)
    assert (rig.folder / f"ledgers/{second}.sqlite").exists() != alike


@pytest.mark.parametrize(
    ("typed", "stored"),
    [(b"c\xe9p", "c\ufffdp"), (rb"c\udce9p", "c\ufffdp"), (rb"\ud83d\ude00", "😀"), (rb"\\udce9", r"\udce9")],
)
def test_no_byte_in_a_note_loses_the_event(rig, typed, stored):
    give(rig, "a")
    line = b'{"jsonrpc":"2.0","id":1,"method":"adverse","params":{"subject":"subject","note":"%b"}}' % typed
    assert "result" in json.loads(Dispatcher(methods(rig.gate), ROLES).handle(line, UID))
    assert rig.call("standing", subject=SUBJECT)["adverse"][0]["note"] == stored


def test_an_event_marked_on_a_full_disk_outlasts_a_restart(rig):
    rig.claim()
    rig.own("deliver", id="a", train=train(10, 300))
    rig.disk.full = True
    assert rig.call("adverse", subject=SUBJECT)[0] == 800_000
    rig.restart()
    with pytest.raises(Refusal, match="disk is full"):
        rig.arm()
    rig.disk.heal()
    with pytest.raises(Refusal, match="adverse_ceiling"):
        give(rig, "b")


def test_an_arming_sets_room_aside_so_that_an_event_needs_no_new_block(rig, witness):
    give(rig, "a")
    before = witness.stat()
    rig.call("adverse", subject=SUBJECT, note="é" * 5000)
    assert (witness.stat().st_size, witness.stat().st_blocks) == (before.st_size, before.st_blocks)
    assert before.st_blocks * 512 >= before.st_size


def test_with_no_room_in_the_witness_the_ledger_keeps_the_event_and_nobody_is_armed(rig, monkeypatch):
    rig.call("enroll", subject="other")
    give(rig, "a")
    monkeypatch.setattr("os.pwrite", lambda *_: 0)
    rig.call("adverse", subject=SUBJECT)
    with pytest.raises(Refusal, match="cannot write the witness"):
        rig.arm()
    rig.disk.full = True
    with pytest.raises(Refusal, match=r"only until the gate restarts, so mark it again"):
        rig.call("adverse", subject=SUBJECT)
    with pytest.raises(Refusal, match="Holding subject failed"):
        rig.call("adverse", subject="other")
    monkeypatch.undo()
    rig.disk.heal()
    assert in_force(rig) == ["Adverse", "Adverse", "Hold"]


def test_a_record_stands_even_if_the_witness_cannot_note_it(rig, monkeypatch):
    rig.claim()
    monkeypatch.setattr("os.pwrite", lambda *_: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
    rig.own("deliver", id="a", train=train())
    rig.run(200 * MS)
    assert rig.outcome("a") == "delivered"


def test_a_witness_that_is_torn_lost_or_unreadable(rig, witness):
    give(rig, "a")
    witness.write_bytes(b"x" * 300 + b'\n{"uid":0,"event":{"type":"Adv')
    rig.call("adverse", subject=SUBJECT)
    assert len(Witness(rig.folder, SUBJECT).lines()) == 1
    witness.unlink()
    rig.arm()
    assert len(Witness(rig.folder, SUBJECT).lines()) == 1
    rig.call("stop")
    witness.unlink()
    witness.mkdir()
    with pytest.raises(Refusal, match="cannot read the witness"):
        rig.arm()


@pytest.mark.parametrize("journaled", [True, False])
@pytest.mark.parametrize("how", ["restored", "deleted"])
def test_a_ledger_that_is_put_back_or_deleted_blocks_arming_until_it_is_recovered(
    rig, ledger, how, journaled
):
    give(rig, "a")
    backup = ledger.read_bytes()
    give(rig, "b", 20)
    rig.call("adverse", subject=SUBJECT)
    if journaled:
        journal(rig, 1, *sent("a"), *sent("b", train(20)))
    ledger.write_bytes(backup) if how == "restored" else ledger.unlink()
    for attempt in (rig.arm, lambda: rig.call("standing", subject=SUBJECT)):
        with pytest.raises(Refusal, match=r"(out of date|missing).*stimloop recover subject"):
            attempt()
    with pytest.raises(Refusal, match=r"already enrolled|stimloop recover"):
        rig.call("enroll", subject=SUBJECT)
    assert rig.call("recover", subject=SUBJECT, reason=how)[0] == 1_600_000
    assert dose_uc(rig) == (0.03 if journaled else 0.01 if how == "restored" else 0)
    rig.claim()
    # Only journals that fill every gap in an intact ledger can say what the dose is.
    assert (rig.own("check", train=train(1))["wait_ns"] > DAY * S / 2) != (journaled and how == "restored")


def test_the_journals_alone_show_up_an_old_ledger_and_give_back_its_harm(rig, ledger, witness):
    give(rig, "a")
    backup = {path: path.read_bytes() for path in (ledger, witness)}
    give(rig, "b", 20)
    rig.call("adverse", subject=SUBJECT, note="a twitch")
    noted = events.Noted(rig.gate.standing(UID, SUBJECT))
    refused = *sent("r", outcome=None), events.Judged(1, "no"), events.Delivery(1, Outcome.NOT_DELIVERED)
    journal(rig, 1, *sent("a"), *refused, *sent("b", train(20)), noted, *sent("unheard", train(5), None))
    journal(rig, 2, *sent("not theirs"), subject="other")
    (rig.folder / "sessions/0003.sqlite").write_text("no journal")
    rig.reboot(1000 * S)
    for path, stored in backup.items():
        path.write_bytes(stored)
    rig.restart()
    with pytest.raises(Refusal, match="session 1 holds trains or adverse events that it lacks"):
        rig.arm()
    assert rig.call("recover", subject=SUBJECT, reason="restored", idle_s=1000)[0] == 1_600_000
    assert dose_uc(rig) == 0.035
    state = rig.gate.ledgers.current.subject
    assert (state.dose_fc(990, rig.clock.now_ns()), state.outcomes.keys()) == (0, {"a", "b", "unheard"})
    with pytest.raises(Refusal, match="their ledger is missing"):
        rig.call("enroll", subject="other")


def test_an_adverse_event_that_only_a_journal_holds_blocks_arming(rig):
    give(rig, "a")
    journal(rig, 1, events.Noted(Standing(adverse=(Adverse("", "a", (1, 1, 1), "key"),))))
    with pytest.raises(Refusal, match="out of date"):
        rig.arm()


def test_a_ledger_replaced_in_mid_session_halts_the_gate_and_an_event_then_holds_the_subject(rig, ledger):
    backup = ledger.read_bytes()
    rig.claim()
    rig.own("deliver", id="a", train=train())
    rig.run(200 * MS)
    ledger.write_bytes(backup)
    with pytest.raises(Refusal, match="changed or replaced while the gate was using it"):
        rig.own("deliver", id="b", train=train())
    with pytest.raises(Refusal, match="out of date"):
        rig.outcome("a")  # and never "not delivered"
    for stored in (backup, b"damaged"):
        ledger.write_bytes(stored)
        with pytest.raises(Refusal, match=r"cannot say which stimulus.*subject cannot be armed"):
            rig.call("adverse", subject=SUBJECT)
    rig.call("recover", subject=SUBJECT, reason="restored")
    assert (in_force(rig), list(rig.emitted)) == (["Hold", "Hold"], ["a"])


def test_a_lift_survives_a_recovery_only_if_the_witness_has_it(rig, ledger, witness):
    give(rig, "a")
    rig.call("adverse", subject=SUBJECT)
    rig.call("lift", subject=SUBJECT, reason="reviewed")
    for lose_witness, expected in ((False, []), (True, ["Adverse"])):
        ledger.write_bytes(ledger.read_bytes().replace(b"reviewed", b"REVIEWED"))
        if lose_witness:
            witness.unlink()
        rig.call("recover", subject=SUBJECT, reason="edited")
        assert in_force(rig) == expected


def test_a_second_arming_does_not_read_the_ledger_again_unless_many_others_were_read(rig, monkeypatch):
    reads, read = [], Log.read
    monkeypatch.setattr(Log, "read", lambda log: reads.append(log.path.name) or read(log))
    monkeypatch.setattr(ledger_module, "MOST_OPEN", 2)
    for others, expected in ((["other"], 0), (["third"], 1)):
        for name in others:
            rig.call("enroll", subject=name)
            rig.call("standing", subject=name)
        rig.arm()
        rig.call("stop")
        assert reads.count(f"{SUBJECT}.sqlite") == expected


def test_a_box_that_was_off_overnight_counts_the_night_once_it_is_attested(rig):
    with pytest.raises(Refusal, match="nothing to attest"):
        rig.call("attest", subject=SUBJECT, reason="x", idle_s=100)
    give(rig, "a")
    rig.reboot(25 * 3600 * S, uptime_ns=2 * DAY * S)
    rig.restart()
    assert dose_uc(rig) == 0.01
    rig.arm()
    assert rig.call("status")["unattested_s"] == 25 * 3600
    rig.call("stop")
    with pytest.raises(Refusal, match="by the wall clock that break is only 90001 s"):
        rig.call("attest", subject=SUBJECT, reason="a slip", idle_s=250 * 1000)
    rig.call("attest", subject=SUBJECT, reason="nearly all", idle_s=23 * 3600)
    assert dose_uc(rig) == 0.01
    rig.call("attest", subject=SUBJECT, reason="home overnight", idle_s=25 * 3600)
    assert dose_uc(rig) == 0


def test_a_short_restart_asks_for_no_attestation(rig):
    give(rig, "a")
    rig.reboot(60 * S)
    rig.restart()
    rig.arm()
    assert rig.call("status")["unattested_s"] == 0


def test_an_edited_rig_file_holds_from_the_next_train_or_arming(rig):
    rig.claim()
    rig.set_max_current(Decimal(5))
    with pytest.raises(Refusal, match="limits of test have changed"):
        rig.own("deliver", id="a", train=train())
    assert rig.call("limits")["maps"]["test"]["max_current_ua"] == "5"
    with pytest.raises(Refusal, match="max_current_ua: 10 µA"):
        give(rig, "b")
    give(rig, "c", 5)
    rig.rig = replace(rig.rig, device=rig.rig.device | {"baud": 9600})
    with pytest.raises(Refusal, match="restart the gate"):
        rig.arm()
    assert rig.call("adverse", subject=SUBJECT)[0] == 400_000


def test_readers_find_harm_in_a_ledger_that_has_no_witness(rig, examples):
    shutil.copytree(
        examples.parent / "tests/stored/v1/dbs/ledgers", rig.folder / "ledgers", dirs_exist_ok=True
    )
    harms = ledger_module.harms_on_record(rig.folder, "S01", rig.clock)
    assert [each.note for each in harms.in_force] == ["a twitch"]
    assert ledger_module.harms_on_record(rig.folder, "nobody", rig.clock).events == []
