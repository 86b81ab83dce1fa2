"""The console and the quick verbs in a long session, on the emulator with a simulated clock."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from threading import Event, Thread

import numpy as np

from stimloop.hil.rig.trial_rig import TrialRig
from stimloop.hil.tests.test_console import STUDY, Terminal

RIG = Path(__file__).parents[1] / "hil/tests/rig.toml"
SAMPLES = 20


def show(what: str, samples_s: list[float]) -> None:
    print(f"{what}: median {np.median(samples_s) * 1e3:.1f} ms, worst {max(samples_s) * 1e3:.1f} ms")


def answer(rig: TrialRig, count: int) -> list[float]:
    """Seconds from each answer until the next trial awaits one."""
    times_s = []
    for trial in rig.client.trials():
        times_s.append(time.perf_counter())
        if len(times_s) > count:
            break
        rig.client.respond(trial["number"], trial["number"] % 8)
    return list(np.diff(times_s))


def whole(rig: TrialRig, *verb: object) -> float:
    began_s, program = time.perf_counter(), Path(sys.executable).with_name("stimloop")
    subprocess.run([program, *map(str, verb), "--dir", rig.folder], check=True, capture_output=True)
    return time.perf_counter() - began_s


def keyed(terminal: Terminal, key: str, text: str) -> float:
    terminal.read()
    time.sleep(0.1)
    began_s = time.perf_counter()
    terminal.child.send(key)
    while text not in "".join(terminal.screen.display):
        terminal.stream.feed(terminal.child.read_nonblocking(65536, 10))
    return time.perf_counter() - began_s


def cpu_s(pid: int) -> float:
    return (
        sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2300)
    trials, os.environ["TERM"] = parser.parse_args().trials, "xterm"
    with tempfile.TemporaryDirectory() as name, TrialRig(Path(name), RIG, fast=True) as rig:
        rig.bring_up()
        rig.start("serve")
        (rig.folder / "study.toml").write_text(STUDY % 5)
        rig.enroll("S01")
        rig.arm("S01")
        rig.client.start(rig.folder / "study.toml", "S01", seed=0, max_trials=5000)
        answer(rig, trials)
        show("Answer to next question, no console", answer(rig, 100))
        terminal, done = Terminal(rig.folder), Event()
        terminal.shows("awaits an answer")

        def drain() -> None:
            while not done.is_set():
                terminal.read()

        (reader := Thread(target=drain)).start()
        show("Answer to next question, with one", answer(rig, 100))
        done.set()
        reader.join()
        times_s = []
        for _ in range(SAMPLES):
            times_s.append(keyed(terminal, "c", "Correct the last"))
            terminal.press("\x1b", "awaits an answer")
        show("Key to screen", times_s)
        show("status", [whole(rig, "status") for _ in range(SAMPLES)])
        show("respond", [whole(rig, "respond", rig.pending("awaiting")["number"], 3) for _ in range(SAMPLES)])
        time.sleep(1)
        terminal.read()
        before_s = cpu_s(terminal.child.pid)
        time.sleep(10)
        print(f"Idle console: {(cpu_s(terminal.child.pid) - before_s) * 10:.3f}% of a core")
        show("Space to a confirmed stop on the screen", [keyed(terminal, " ", "Stop confirmed")])
        terminal.child.close()


if __name__ == "__main__":
    main()
