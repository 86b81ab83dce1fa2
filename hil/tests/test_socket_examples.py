"""The scripts of docs/reference/socket.md, against a real gate and daemon."""

import csv
import io
import shutil
import signal
import subprocess
import sys

import pytest

from stimloop.safety.dummy_load import DUMMY_LOAD

STUDY = """
strategy = "random"
parameters.current_ua = { low = 1, high = 10, step = 1 }
response = { kind = "value", high = %d }
stimulus = { electrode = 1, pulse_width_us = 100, frequency_hz = 100, pulse_count = 2 }
pacing.after_answer_s = 0
"""


@pytest.fixture
def script(examples, needs):
    def run(name, folder):
        for package in {"supply_values.py": [], "supply_values.m": ["octave", "socat"]}.get(
            name, ["socat", "jq"]
        ):
            needs(package, shutil.which(package))
        command = {
            "supply_values.py": [sys.executable, "-I", "-S", name, folder],
            "supply_values.sh": ["bash", name, folder],
            "supply_values.m": [
                "octave-cli",
                "--no-history",
                "--norc",
                "--eval",
                f"supply_values('{folder}')",
            ],
            "stop.sh": ["sh", name, folder],
        }[name]
        return subprocess.run(command, cwd=examples / "scripts", capture_output=True, text=True, timeout=120)

    return run


def test_each_script_supplies_values_and_fails_aloud(emulated, script, cli):
    rig, names = emulated, ["supply_values.py", "supply_values.sh", "supply_values.m"]

    def start(high):
        (rig.folder / "study.toml").write_text(STUDY % high)
        rig.arm_load()
        rig.client.start(rig.folder / "study.toml", DUMMY_LOAD, max_trials=3)

    for name in names:
        assert script(name, rig.folder).returncode, f"{name} with no daemon"
    rig.start("serve")
    for name in names:
        start(high=0)
        done = script(name, rig.folder)
        assert done.returncode == 0, done.stderr
        rows = list(csv.DictReader(io.StringIO(cli("export", "--dir", rig.folder).stdout)))
        assert len(rows) == 3
        assert [float(row["response"]) for row in rows] == [float(row["current_ua"]) - 12 for row in rows]
    start(high=-100)
    for name in names:
        done = script(name, rig.folder)
        assert done.returncode, name
        assert "is outside" in done.stderr


def test_the_stop_button_confirms_or_says_to_cut_the_power(rig, script):
    rig.arm_load()
    assert script("stop.sh", rig.folder).returncode == 0
    assert not rig.gate("status")["armed"]
    rig.processes["gate"].send_signal(signal.SIGSTOP)
    frozen = script("stop.sh", rig.folder)
    rig.end("gate")
    for done in (frozen, script("stop.sh", rig.folder)):
        assert done.returncode
        assert "cut the power" in done.stderr


def test_the_manual_shows_the_scripts_as_they_are(examples):
    manual = (examples.parent / "docs/reference/socket.md").read_text()
    scripts = list((examples / "scripts").glob("*.*"))
    assert len(scripts) == 5
    assert [each.name for each in scripts if each.read_text() not in manual] == []
