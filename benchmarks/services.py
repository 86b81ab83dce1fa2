"""Restarts, idle CPU and quick verbs, as installed under real systemd in namespaces. It needs root."""

import argparse
import time
from statistics import median

from hil.tests.box import Box, booted
from stimloop.hil.rig.trial_rig import until
from stimloop.service.clock import Clock

SERVICES = ("gate", "daemon")
# Inside the box, so that entering it is not timed.
TIMED = 'a=$(date +%s%N); stimloop "$@" >/dev/null || exit; echo $(($(date +%s%N) - a))'


def idle(box: Box, state: str, seconds: float) -> None:
    def used_s() -> list[float]:
        """By each service's cgroup, which holds the optimiser's process too."""
        folder = box.path("/sys/fs/cgroup/system.slice")
        return [
            int((folder / f"stimloop-{e}.service/cpu.stat").read_text().split()[1]) / 1e6 for e in SERVICES
        ]

    def settled() -> bool:
        before_s = sum(used_s())
        time.sleep(1)
        return sum(used_s()) - before_s < 0.1

    until(settled)
    before_s = used_s()
    time.sleep(seconds)
    shares = (f"{e} {(b - a) / seconds:.2%}" for e, a, b in zip(SERVICES, before_s, used_s(), strict=True))
    print(f"idle, {state}: {', '.join(shares)} of a core")


def verbs(box: Box, runs: int) -> None:
    times_ms: dict[str, list[float]] = {"status": [], "respond": []}
    for _ in range(runs):
        for verb in (["status"], ["respond", box.rig.pending("awaiting")["number"], 3]):
            times_ms[verb[0]].append(int(box.run("sh", "-c", TIMED, "sh", *verb)) / 1e6)
    for name, each in times_ms.items():
        print(f"stimloop {name}: median {median(each):.0f} ms, worst {max(each):.0f} ms")


def restarts(box: Box, runs: int) -> None:
    rig = box.rig
    for service, how in ((service, how) for service in SERVICES for how in ("KILL", "STOP")):
        off_s, back_s = [], []
        for _ in range(runs):
            if rig.client.status()["state"] != "running":
                rig.arm_load()
                rig.client.resume()
            until(rig.live)
            struck_ns = Clock().live_ns()
            back_s.append(box.strike(service, how))
            until(lambda: not rig.live() and not rig.client.status()["pending"])
            off_s.append((rig.edges()[-1].at_ns - struck_ns) / 1e9)
        print(
            f"{service}, SIG{how}: output off within {max(off_s):.2f} s; "
            f"answering in median {median(back_s):.2f} s, worst {max(back_s):.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strikes", type=int, default=3, help="of each kind, on each service")
    parser.add_argument("--commands", type=int, default=30)
    parser.add_argument("--idle-s", type=float, default=20)
    args = parser.parse_args()
    with booted() as box:
        box.borrow_libraries()
        box.install("/run/bench/rig.toml")
        box.plug_in()
        until(lambda: box.answer("gate"))
        box.rig.meet_gate()
        idle(box, "no session", args.idle_s)
        box.rig.start_session()
        verbs(box, args.commands)
        box.rig.pending("awaiting")
        idle(box, "armed and awaiting an answer", args.idle_s)
        box.rig.client.finish()
        box.rig.start_session(duration_s=5)
        restarts(box, args.strikes)


if __name__ == "__main__":
    main()
