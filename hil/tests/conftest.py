import csv
import shutil
import subprocess
from concurrent.futures import Future
from ctypes.util import find_library
from pathlib import Path

import pytest

from stimloop.daemon.optimizer.process import LocalOptimizer
from stimloop.hil.contract import confirm_dummy_load
from stimloop.hil.devices import firmware, usb
from stimloop.hil.output import OutputReader
from stimloop.hil.rig.monitor import Monitor
from stimloop.hil.rig.trial_rig import TrialRig
from stimloop.hil.virtual.rig import SUBJECT
from stimloop.hil.virtual.session_episode import SessionEpisode


@pytest.fixture(scope="session")
def bench_file(pytestconfig):
    if path := pytestconfig.getoption("--rig"):
        confirm_dummy_load(pytestconfig)
    return path


def pytest_configure(config):
    config.addinivalue_line("markers", "on_firmware: a rig test that also runs on the firmware in QEMU")


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("--emulator") or metafunc.config.getoption("--rig")
    if metafunc.definition.get_closest_marker("on_firmware") and not chosen:
        metafunc.parametrize("emulator_name", ["serial", "firmware"], indirect=True)


@pytest.fixture(scope="session")
def firmware_image(needs, tmp_path_factory):
    needs("gcc-arm-none-eabi", shutil.which("arm-none-eabi-gcc"))
    needs("qemu-system-arm", shutil.which("qemu-system-arm"))
    return firmware.build_image(tmp_path_factory.mktemp("firmware"))


@pytest.fixture
def qemu(firmware_image, monkeypatch):
    monkeypatch.setenv(firmware.IMAGE_VARIABLE, str(firmware_image))


@pytest.fixture(scope="session")
def usb_bus(needs):
    needs("libusb-1.0-0", find_library("usb-1.0"))
    needs("umockdev", shutil.which("umockdev-wrapper"))
    probe = [usb.SYSTEM_PYTHON, "-c", "import gi; gi.require_version('UMockdev', '1.0')"]
    found = shutil.which(probe[0]) and subprocess.run(probe, capture_output=True).returncode == 0
    needs("python3-gi and gir1.2-umockdev-1.0", found)


@pytest.fixture
def emulator_name(request, bench_file):
    if bench_file:
        return None
    name = getattr(request, "param", request.config.getoption("--emulator") or "serial")
    if name == "firmware":
        request.getfixturevalue("qemu")
    return name


@pytest.fixture
def rig(bench_file, emulator_name, folder):
    """A device and a gate. Every test that uses it ends by asking the monitor."""
    with TrialRig(folder, bench_file or Path(__file__).with_name("rig.toml"), emulator_name) as rig:
        rig.bring_up()
        yield rig
        if "gate" in rig.processes:
            rig.end("gate")
        assert rig.breaches() == []


@pytest.fixture
def emulated(rig):
    if not rig.emulator:
        pytest.skip("needs the emulator, to inject the fault or to see the waveform")
    return rig


@pytest.fixture
def cortex_demo(cli, folder):
    """Runs the cortex study on a device, and checks that what came out is what the session recorded."""

    def run(device, trials=3):
        cli("demo", "cortex", "--device", device, "--trials", trials, "--dir", folder)
        with (folder / "trials.csv").open() as file:
            table = list(csv.DictReader(file))
        output = OutputReader(folder / "output.jsonl")
        assert len(table) == trials
        for row, on in zip(table, output.trains(), strict=True):
            asked_ua = {int(k.split("_")[-1]): int(v) for k, v in row.items() if k.startswith("current_ua_")}
            seen_ua = {each.electrode: abs(each.current_na) / 1000 for each in on.waveform.phases}
            assert seen_ua == {electrode: ua for electrode, ua in asked_ua.items() if ua}
            assert len(on.waveform.periods_us) == 50
        monitor = Monitor((folder / "rig.toml").read_text(), "utah")
        for edge in output.read():
            monitor.observe(edge)
        assert monitor.breaches == []

    return run


@pytest.fixture
def long_train(rig):
    if rig.limits.max_train_ms < 5000:
        pytest.skip("needs a rig file that allows a train of 5 s")
    return rig.train(5)


class AtOnce:
    """The real optimiser, with no process."""

    def __init__(self):
        self.optimizer = LocalOptimizer()

    def ask(self, question):
        future = Future()
        try:
            future.set_result(self.optimizer.answer(question))
        except ValueError as error:
            future.set_exception(error)
        return future

    def reset(self):
        self.optimizer = LocalOptimizer()


class Lab(SessionEpisode):
    """The loop and the gate on simulated time, stepped by a test."""

    def begin(self, study, *, real=True, **options):
        self.thinker = AtOnce() if real else self.thinker
        self.revive()
        self.rig.measure()
        self.rig.arm()
        self.command("start", study=study, subject=SUBJECT, **{"seed": 0} | options)

    def until(self, stage=None):
        """Step until a trial reaches that stage, or the session stops running and has settled."""
        stopped = 0
        for _ in range(4000):
            self.revive().step()
            status = self.command("status")
            stopped += status["state"] != "running"
            if (status["pending"] or {}).get("stage", "none") == stage or stopped > 5:
                return status
            self.rig.run(10**7)
        raise AssertionError(status)

    def answer(self, count, respond=lambda params: params["current_ua"]):
        given = []
        for _ in range(count):
            trial = self.until("awaiting")["pending"]
            self.command("respond", trial=trial["number"], response=respond(trial["params"]))
            given.append(trial["params"])
        return given

    def resume(self):
        self.heal()
        self.until()
        self.rig.arm()
        self.command("resume")

    def armed(self):
        return self.rig.call("status")["armed"]


@pytest.fixture
def make(in_memory):
    labs = []

    def make(rig_text=None, **options):
        rig_text = rig_text or Path(__file__).with_name("rig.toml").read_text()
        labs.append(Lab(in_memory / str(len(labs)), 0, rig_text, **options))
        return labs[-1]

    yield make
    assert [problem for lab in labs for problem in lab.rig.audit()] == []


@pytest.fixture
def lab(make):
    return make()
