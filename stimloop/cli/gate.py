"""The verbs that go straight to the gate."""

import sys
from argparse import Namespace

from stimloop.cli.text import ask, pairs, report
from stimloop.daemon.adverse import mark_adverse
from stimloop.safety import stopping
from stimloop.safety.dummy_load import DUMMY_LOAD, NOBODY_CONNECTED
from stimloop.service import places
from stimloop.service.caller import Caller, issued_ns
from stimloop.service.errors import Refusal
from stimloop.service.text import number
from stimloop.status_text import ceiling_text, gate_lines, harm_lines, harm_text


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
    gate_of(args).call("enroll", subject=args.subject)
    report(args, {"subject": args.subject}, f"Enrolled {args.subject}.")


def impedance(args: Namespace) -> None:
    from stimloop.safety.impedance import sweep

    readings = pairs(args.readings, "18=45.2")
    typed = {name: number(value, f"electrode {name}") for name, value in readings.items()}
    if typed:
        gate_of(args).call("impedance", subject=args.subject, kohm=typed)
    kohm = typed or sweep(gate_of(args).call, args.subject, issued_ns())
    report(args, kohm, *(f"{electrode:>5}: {value:g} kΩ" for electrode, value in kohm.items()))


def arm(args: Namespace) -> None:
    asked_ns = issued_ns()
    confirm = confirmation() if args.subject == DUMMY_LOAD else ""
    status = gate_of(args).call(
        "arm", subject=args.subject, map=args.map, issued_ns=asked_ns, confirm=confirm
    )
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


def harm(args: Namespace) -> None:
    in_force = gate_of(args).call("harm", subject=args.subject)
    if lines := harm_lines(in_force):
        lines.append(f"To lift one of them: stimloop lift {args.subject} --only N --reason TEXT")
    report(args, in_force, *(lines or ["No harm is in force."]))


def lift(args: Namespace) -> None:
    lifted = gate_of(args).call("lift", subject=args.subject, reason=args.reason, only=args.only)
    lines = (f"  {harm_text(each)}" for each in lifted)
    report(args, {"subject": args.subject, "lifted": lifted}, f"Lifted for {args.subject}:", *lines)


def attest(args: Namespace) -> None:
    gate_of(args).call("attest", subject=args.subject, reason=args.reason, idle_s=args.idle_s)
    said = f"The break of {args.subject} around the last restart now counts as {args.idle_s} s."
    report(args, {"subject": args.subject, "idle_s": args.idle_s}, said)


def recover(args: Namespace) -> None:
    ceiling = gate_of(args).call("recover", subject=args.subject, reason=args.reason, idle_s=args.idle_s)
    in_force = gate_of(args).call("harm", subject=args.subject)
    done = f"Recovered. Dose that the ledger had lost counts as given {args.idle_s} s ago."
    advice = "Measure impedances again, and mark any adverse event that is not listed."
    report(args, {"ceiling_fc": ceiling}, done, *(harm_lines(in_force) or ["No harm is in force."]), advice)


def gate_of(args: Namespace) -> Caller:
    return Caller(places.gate_socket(args.dir), timeout_s=60)
