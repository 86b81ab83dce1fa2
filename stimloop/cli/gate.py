"""The verbs that go straight to the gate."""

import sys
from argparse import Namespace
from contextlib import suppress

from stimloop.cli.text import ask, ceiling_text, gate_lines, harm_lines, harm_text, number, pairs, report
from stimloop.safety import stopping
from stimloop.safety.dummy_load import DUMMY_LOAD, NOBODY_CONNECTED
from stimloop.service import places
from stimloop.service.caller import Caller, issued_ns
from stimloop.service.errors import Refusal, Unreachable

MAX_NOTE = 1000  # the gate keeps no more, and would refuse a message that was far too long


def stop(args: Namespace) -> None:
    paths = [places.gate_socket(args.dir)] if args.dir else places.local_gates()
    if not paths:
        raise Refusal(
            "no gate is running, so the stop is NOT CONFIRMED; if a device may be live, cut the power"
        )
    failures = stopping.stop(paths)
    report(args, failures, *(f"{path}: {failure or 'stopped'}" for path, failure in failures.items()))
    if any(failures.values()):
        raise Refusal("NOT CONFIRMED: cut the power")


def enroll(args: Namespace) -> None:
    _gate(args).call("enroll", subject=args.subject)
    report(args, {"subject": args.subject}, f"Enrolled {args.subject}.")


def impedance(args: Namespace) -> None:
    from stimloop.safety.impedance import sweep

    typed = {
        name: number(value, f"electrode {name}") for name, value in pairs(args.readings, "18=45.2").items()
    }
    if typed:
        _gate(args).call("impedance", subject=args.subject, kohm=typed)
    kohm = typed or sweep(_gate(args).call, args.subject, issued_ns())
    report(args, kohm, *(f"{electrode:>5}: {value:g} kΩ" for electrode, value in kohm.items()))


def arm(args: Namespace) -> None:
    asked_ns = issued_ns()
    confirm = confirmation() if args.subject == DUMMY_LOAD else ""
    status = _gate(args).call("arm", subject=args.subject, map=args.map, issued_ns=asked_ns, confirm=confirm)
    report(args, status, *gate_lines(status))


def confirmation() -> str:
    return ask(f'If only a dummy load is attached, type "{NOBODY_CONNECTED}": ')


def adverse(args: Namespace) -> None:
    path = places.gate_socket(args.dir)
    failure = stopping.stop([path])[path]  # before anything that could wait or be refused
    if failure:
        print(failure, file=sys.stderr, flush=True)
    try:
        ceiling = mark_adverse(args.dir, args.subject, args.trial, args.note, args.session)
    except Refusal as error:
        raise Refusal(f"{failure or 'the gate is stopped'}; {error}") from None
    report(args, {"ceiling_fc": ceiling}, "Stopped.", ceiling_text(ceiling))


def mark_adverse(
    folder: str | None, subject: str, trial: int | None, note: str, session: int | None = None
) -> list[int]:
    """Returns the new ceiling. It needs no daemon."""
    daemon = Caller(places.daemon_socket(folder), timeout_s=3)
    gate, note = Caller(places.gate_socket(folder), timeout_s=60), note[:MAX_NOTE]
    try:
        try:
            blocks = _blocks(folder, daemon, subject, trial, session) if trial or session else []
        except ValueError as error:
            held = gate.call("hold", subject=subject, note=note)
            raise Refusal(f"{error}, so no ceiling is set; {held}", "heard") from None
        return list(gate.call("adverse", subject=subject, note=note, blamed=blocks))
    except Refusal as error:
        if error.data:
            raise
        # The gate never had it. These are imported late so that `stop` starts fast.
        from pathlib import Path

        from stimloop.safety import inbox

        raise Refusal(f"{error}. {inbox.leave(Path(places.folder(folder)), subject, note)}") from None
    finally:
        with suppress(Refusal):
            daemon.call("status")  # which makes the journal take note now


def _blocks(
    folder: str | None, daemon: Caller, subject: str, trial: int | None, number: int | None
) -> object:
    """The stimuli to blame: from the daemon if it holds that session, and otherwise from the journal."""
    with suppress(Unreachable):
        status = daemon.call("status")
        if trial and status["subject"] == subject and number in (None, status["session"]):
            return daemon.call("stimulus", trial=trial)
    from pathlib import Path

    from msgspec import to_builtins

    from stimloop.daemon.session.journal import Journals
    from stimloop.service.clock import Clock

    session = Journals(Path(places.folder(folder)), Clock()).read(number)
    if session.started.subject != subject:
        raise Refusal(f"that session is of {session.started.subject}, not {subject}")
    last = max(
        (each.number for each in session.trials if each.given and each.block.train.channels), default=0
    )
    return to_builtins(session.given_blocks(trial or last))


def harm(args: Namespace) -> None:
    in_force = _gate(args).call("harm", subject=args.subject)
    if lines := harm_lines(in_force):
        lines.append(f"To lift one of them: stimloop lift {args.subject} --only N --reason TEXT")
    report(args, in_force, *(lines or ["No harm is in force."]))


def lift(args: Namespace) -> None:
    lifted = _gate(args).call("lift", subject=args.subject, reason=args.reason, only=args.only)
    lines = (f"  {harm_text(each)}" for each in lifted)
    report(args, {"subject": args.subject, "lifted": lifted}, f"Lifted for {args.subject}:", *lines)


def attest(args: Namespace) -> None:
    _gate(args).call("attest", subject=args.subject, reason=args.reason, idle_s=args.idle_s)
    said = f"The break of {args.subject} around the last restart now counts as {args.idle_s} s."
    report(args, {"subject": args.subject, "idle_s": args.idle_s}, said)


def recover(args: Namespace) -> None:
    ceiling = _gate(args).call("recover", subject=args.subject, reason=args.reason, idle_s=args.idle_s)
    in_force = _gate(args).call("harm", subject=args.subject)
    done = f"Recovered. Dose that the ledger had lost counts as given {args.idle_s} s ago."
    advice = "Measure impedances again, and mark any adverse event that is not listed."
    report(args, {"ceiling_fc": ceiling}, done, *(harm_lines(in_force) or ["No harm is in force."]), advice)


def _gate(args: Namespace) -> Caller:
    return Caller(places.gate_socket(args.dir), timeout_s=60)
