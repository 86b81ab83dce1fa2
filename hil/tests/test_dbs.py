"""A lab's two days with examples/dbs, through the real commands and processes."""

import csv
import io
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from stimloop.hil.rig.bench import Bench
from stimloop.hil.rig.trial_rig import until

WEAKEST = {"current_ua": 500, "pulse_width_us": 60, "frequency_hz": 80}


def test_typos_a_pulled_cable_and_a_warm_start(examples, folder, cli):
    shutil.copytree(examples / "dbs", folder, dirs_exist_ok=True)
    study, sensor = folder / "study.toml", folder / "sensor.txt"
    np.savetxt(sensor, 9.8 + 2**0.5 * np.sin(2 * np.pi * 5 * np.arange(1000) / 100))  # 1 m/s² RMS at 5 Hz

    def verb(*args, **options):
        return cli(*args, "--dir", folder, **options)

    def awaited():
        return until(lambda: (t := client.status()["pending"]) and t["stage"] == "awaiting" and t)

    def armed():
        try:
            bench.arm("P1")
        except ValueError:
            return False
        return True

    with Bench(folder, fast=True) as bench:
        client = bench.client
        for name in ("emulate", "gate", "serve"):
            bench.start(name)
        bench.enroll("P1")
        bench.arm("P1")
        (folder / "ma.toml").write_text(
            study.read_text().replace("low = 500\nhigh = 4000\nstep = 250", "values = [1, 2, 4]")
        )
        with pytest.raises(ValueError, match=r"write 2\.5 mA as 2500"):
            client.start(folder / "ma.toml", "P1", seed=0)
        bench.arm("P1")
        client.start(study, "P1", seed=0)
        client.respond(awaited()["number"], 7.5, {"tingling": 0})
        client.respond(awaited()["number"], 1.7, {"tingling": 0})
        client.respond(awaited()["number"], 0.5, {"tingling": 0})
        fourth = awaited()["number"]
        assert "stimloop respond 4 RESPONSE tingling=VALUE" in verb("status").stdout
        client.amend(2, 7.1)
        third = until(lambda: (s := client.status())["best_is_current"] and s["best"])["params"]
        verb("amend", 3, "tingling=4", "--reason", "misheard")
        client.respond(3, 0.5, {"tingling": 0})  # a late retry, which must not undo that

        bench.processes["emulate"].send_signal(signal.SIGUSR1)
        until(lambda: client.status()["state"] == "paused")
        bench.processes["emulate"].send_signal(signal.SIGUSR1)
        until(armed)
        client.resume()
        client.respond(fourth, 6, {"tingling": 0})
        awaited()
        assert client.finish()["best"]["params"] != third
        rows = list(csv.DictReader(io.StringIO(verb("export").stdout)))
        assert {name: float(rows[2][name]) for name in third} == third
        assert [(row["response"], row["tingling"], row["note"]) for row in rows[1:3]] == [
            ("7.1", "0", ""),
            ("0.5", "4", "tingling from 0 to 4; misheard"),
        ]

        bench.arm("P1")
        assert "4 of the 4" in client.start(study, "P1", 0, 2, [1, folder / "pilot.csv"])["warm_start"][0]
        assert awaited()["params"].items() >= WEAKEST.items()
        script = [sys.executable, folder / "tremor.py", folder, sensor]
        subprocess.run(script, input="9\n0\n1\n", text=True, check=True, capture_output=True, timeout=60)
        assert client.finish()["last"] == {"number": 2, "response": 8}
