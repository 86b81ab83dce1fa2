"""The driver contract, on our own protocol's emulator and on a bench device."""

import os
import subprocess
import sys

import pytest

from stimloop.hil.contract import DriverContract
from stimloop.hil.rig.trial_rig import TrialRig


class TestSerialPulses(DriverContract):
    emulator = "serial"


class TestSerialSines(DriverContract):
    emulator, map = "serial", "sines"


class TestBenchDevice(DriverContract):
    map = None

    @pytest.fixture(scope="class")
    @classmethod
    def confirmed(cls, bench_file):
        if not bench_file:
            pytest.skip("needs a device on a bench: --rig FILE")
        cls.rig_file = bench_file


LATCHING = """
from stimloop.hil.devices import serial
from stimloop.hil.output import Off, On
from stimloop.hil.waveform import Phase, Waveform
def run(stage):
    emit, edges = stage.emit, []
    def latching(edge):
        emit(edge)
        edges.append(edge)
        if isinstance(edge, Off):
            on = edges[-2]
            into_us = (edge.at_ns - on.at_ns) // 1000 - on.waveform.periods_us[edge.periods - 1]
            if {from_us} <= into_us < {from_us} + 25:
                emit(On(edge.at_ns, Waveform([0], [Phase(1, 0, 1000, 20_000)]), 1000, 0))
                emit(Off(edge.at_ns + 10**6, 1))
    stage.emit = latching
    serial.run(stage)
"""


@pytest.mark.parametrize("from_us", [0, 125, 275])
def test_a_device_that_holds_its_current_after_a_stop_at_just_one_tick_fails(folder, monkeypatch, from_us):
    (folder / "lab").mkdir()
    (folder / "lab/latching.py").write_text(LATCHING.format(from_us=from_us))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    with (
        TrialRig(folder, DriverContract.rig_file, "lab.latching", "pulses") as rig,
        pytest.raises(AssertionError, match=f"a stop {from_us + 12.5} µs into"),
    ):
        DriverContract().test_a_stop_at_every_tick_of_a_pulse_leaves_no_current_on(None, rig)


def test_a_lab_adds_its_own_driver_and_runs_the_contract_on_it(tmp_path):
    files = {
        "mylab-1.dist-info/METADATA": "Name: mylab\nVersion: 1\n",
        "mylab-1.dist-info/entry_points.txt": "[stimloop.drivers]\nmybox = mylab.mybox:Settings\n",
        "mylab/mybox.py": """
from stimloop.firmware_bridge.device import DeviceSettings
from stimloop.firmware_bridge.drivers import serial
class Settings(DeviceSettings, frozen=True, kw_only=True):
    line: str
    def open(self, folder, clock):
        return serial.Settings(port=self.line).open(folder, clock)
""",
        "mylab/emulator.py": """
from stimloop.hil.devices import serial
def run(stage):
    announce = stage.announce
    stage.announce = lambda table: announce({"driver": "mybox", "line": table["port"], "emulated": True})
    serial.run(stage)
""",
        "test_mybox.py": """
from stimloop.hil.contract import DriverContract
class TestMyBox(DriverContract):
    emulator = "mylab.emulator"
""",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", "-k", "comes_out_once or stop_cuts"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert "2 passed" in subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
