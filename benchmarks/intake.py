"""The cost of taking in sixteen emulated channels at 30 kHz, in real time, and whether a sample is lost."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stimloop import Study
from stimloop.daemon.recording import readings
from stimloop.firmware_bridge.stimulus import Train
from stimloop.hil.rig.bench import Bench
from stimloop.hil.rig.trial_rig import until

EXAMPLE = Path(__file__).parents[1] / "examples/vagus"
TRIALS = 5


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measuring_ms(study: Study, file: dict[str, Any]) -> float:
    cut = readings.Cut(file["samples_uv"], *(file[key].item() for key in readings.Cut._fields[1:]))
    train, began_s = msgspec.json.decode(file["train"].item(), type=Train), time.perf_counter()
    _, failures = readings.measure(study, cut, train)
    assert not failures, failures
    return (time.perf_counter() - began_s) * 1e3


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Bench(Path(name), fast=False) as bench:
        # With no rest, each trial's recording runs on almost from the last.
        rig = (
            (EXAMPLE / "rig.toml")
            .read_text()
            .replace("rest_ms = 30000", "rest_ms = 0")
            .replace("= 15\n", "= 100\n")
        )
        (bench.folder / "rig.toml").write_text(rig)
        for command in (["emulate", "--animal", "0", "--channels", "16"], ["gate"], ["serve"]):
            bench.start(*command)
        bench.enroll("s")
        bench.arm("s")
        bench.client.start(EXAMPLE / "study.toml", "s", seed=0)
        until(bench.output.trains)
        pids = {name: bench.processes[name].pid for name in ("gate", "serve")}
        began_s, before_s = time.monotonic(), {name: cpu_s(pid) for name, pid in pids.items()}
        status = next(
            each for each in bench.client.events() if each["stimuli"] > TRIALS or each["state"] != "running"
        )
        span_s = time.monotonic() - began_s
        shares = {name: (cpu_s(pid) - before_s[name]) / span_s for name, pid in pids.items()}
        files = [dict(np.load(path)) for path in sorted(bench.folder.glob("sessions/0001/*.npz"))[:TRIALS]]
    kept = [file["samples_uv"] for file in files]
    for name in ("vagus", "vagus_ecap"):
        study = Study.load(EXAMPLE.parent / name / "study.toml")
        print(
            f"Measuring a trial of {name}: at most {max(measuring_ms(study, file) for file in files):.1f} ms"
        )
    print(f"{status['state']} {status['reason']} after {span_s:.0f} s, and {len(kept)} trials")
    print("Share of one core: " + ", ".join(f"{name} {share:.1%}" for name, share in shares.items()))
    lost = sum(int(np.isnan(each).sum()) for each in kept)
    print(f"{lost} of {sum(each.size for each in kept)} samples were lost")


if __name__ == "__main__":
    main()
