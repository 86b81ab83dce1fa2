"""How soon a stop is answered while the gate reads or connects, and how long an arming takes.

The subject has 20,000 trains on 25 electrodes, in a ledger and in journals. The stimulator is emulated.
"""

import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from stimloop.daemon.session import events
from stimloop.firmware_bridge.stimulus import Channel, Outcome, Train
from stimloop.hil.rig.trial_rig import TrialRig
from stimloop.safety import records
from stimloop.service import places
from stimloop.service.caller import Caller, issued_ns
from stimloop.service.clock import Clock
from stimloop.service.errors import Refusal
from stimloop.service.log import Log

RIG = Path(__file__).parents[1] / "examples/cortex/rig.toml"
SUBJECT, SESSIONS, TRIALS, S = "S01", 80, 250, 10**9
TRAIN = Train(tuple(Channel(each, 12_000, 12_000) for each in range(1, 26)), 170, 60, 170, 300_000, 50)


def write_history(folder: Path) -> None:
    ledger: list[records.Event] = [records.Enrolled(SUBJECT, "id", True), records.Opened("earlier")]
    for day in range(SESSIONS):
        journal: list[events.Event] = [events.Started(SUBJECT, "", 0, TRIALS, "")]
        for trial in range(1, TRIALS + 1):
            id, at_ns = f"{day}-{trial}", (day * 86_400 + trial * 5) * S
            ledger.append(records.Intent(id, "utah", TRAIN, S, at_ns, at_ns + S))
            ledger.append(records.Settled(Outcome.DELIVERED, at_ns + S))
            journal += [
                events.Proposed(trial, "manual", (events.Offer({}, TRAIN),)),
                events.Sending(trial, id),
            ]
            journal += [events.Judged(trial, None), events.Delivery(trial, Outcome.DELIVERED)]
        Log.create(folder / f"sessions/{day + 1:04}.sqlite", events.JOURNAL, Clock(), 0, *journal)
    Log.create(folder / f"ledgers/{SUBJECT}.sqlite", records.LEDGER, Clock(), 0, *ledger)


def timed_ms(act: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    act()
    return (time.perf_counter() - began_s) * 1e3


def stops_ms(rig: TrialRig, count: int, every_s: float, method: str, **params: object) -> list[float]:
    """Stops, each on a new connection, during one slow request."""
    with closing(Caller(places.gate_socket(rig.folder), timeout_s=60)) as slow:
        slow.send(method, subject=SUBJECT, issued_ns=issued_ns(), **params)
        times_ms = []
        for _ in range(count):
            time.sleep(every_s)
            times_ms.append(timed_ms(lambda: rig.gate("stop")))
        with suppress(Refusal):  # the stops have voided it
            slow.result()
    return times_ms


def with_a_silent_device_ms(rig: TrialRig, method: str, **params: object) -> list[float]:
    """The gate waits a quarter of a second for the frozen emulator."""
    rig.processes["emulate"].send_signal(signal.SIGSTOP)
    times_ms = stops_ms(rig, 10, 0.01, method, **params)
    rig.processes["emulate"].send_signal(signal.SIGCONT)
    rig.gate("stop")
    return times_ms


def main() -> None:
    rows: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as name, TrialRig(Path(name), RIG) as rig:
        write_history(rig.folder)
        rig.start_emulator()
        for _ in range(3):
            rig.start("gate")
            rows.setdefault("a stop, while a first arming reads", []).extend(stops_ms(rig, 300, 0.01, "arm"))
            rig.end("gate")
            rig.start("gate")
            rows.setdefault("a first arming", []).append(timed_ms(lambda: rig.arm(SUBJECT)))
            rig.end("gate")
        rig.start("gate")
        rig.arm(SUBJECT)
        for _ in range(30):
            rig.gate("stop")
            (rig.folder / f"sessions/{SESSIONS:04}.sqlite").touch()  # as the daemon would have
            rows.setdefault("a later arming", []).append(timed_ms(lambda: rig.arm(SUBJECT)))
        rig.gate("stop")
        for _ in range(10):
            rows.setdefault("a stop, while it connects", []).extend(with_a_silent_device_ms(rig, "arm"))
        peak_kib = Path(f"/proc/{rig.processes['gate'].pid}/status").read_text().split("VmHWM:")[1].split()[0]
    print(f"{'ms':<38}{'median':>9}{'p99':>9}{'worst':>9}{'samples':>9}")
    for title, times_ms in rows.items():
        cells = "".join(f"{each:>9.2f}" for each in np.percentile(times_ms, [50, 99, 100]))
        print(f"{title:<38}{cells}{len(times_ms):>9}")
    print(f"Gate's peak memory: {int(peak_kib) * 1.024 / 1000:.0f} MB.")


if __name__ == "__main__":
    main()
