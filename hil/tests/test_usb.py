"""The USB transport, through real pyusb and libusb on an emulated bus."""

import json
import os
import signal
from pathlib import Path

import pytest

from stimloop.firmware_bridge.drivers import device_settings
from stimloop.hil.contract import DriverContract
from stimloop.hil.devices.stage import GATE_ENV
from stimloop.hil.rig.trial_rig import TrialRig, until


@pytest.mark.usefixtures("usb_bus")
class TestUsb(DriverContract):
    emulator = "usb"


@pytest.fixture
def bus(usb_bus, folder):
    with TrialRig(folder, Path(__file__).with_name("rig.toml"), "usb") as rig:
        rig.start_emulator()
        rig.env = os.environ | json.loads((folder / GATE_ENV).read_text())
        yield rig


def touched(rig):
    return {path.name.removeprefix("usb-touched-") for path in rig.folder.glob("usb-touched-*")}


def sysfs(rig, name):
    return Path(rig.env["UMOCKDEV_DIR"], "sys/bus/usb/devices", name)


def refusal(rig, cli):
    return cli(
        "gate", rig.folder / "rig.toml", "--dir", rig.folder / "other", env=rig.env, check=False
    ).stderr


def test_devices_lists_each_unit_and_sends_it_nothing(bus, cli):
    for port, driver in (("1-2", "usbfs"), ("1-3", "ftdi_sio")):
        (sysfs(bus, port) / f"{port}:1.0/driver").symlink_to(f"../{driver}")
    listed = [line for line in cli("devices", env=bus.env).stdout.splitlines() if line.startswith("usb")]
    assert listed == [
        f"usb  1209:0001  Emulated stimulator  serial {each}" for each in ("EMULATED2", "EMULATED")
    ]
    assert touched(bus) == set()


def test_only_the_named_unit_is_reached_through_replugs_and_a_second_gate_is_refused(bus, cli):
    bus.start("gate")
    bus.meet_gate()
    for id in "ab":  # first while it is idle, then while it is armed
        bus.processes["emulate"].send_signal(signal.SIGUSR1)
        until(lambda: not sysfs(bus, "1-2").exists())
        if id == "b":
            until(lambda: not bus.gate("status")["armed"])
            with pytest.raises(ValueError, match="no USB device 1209:0001 with serial EMULATED;"):
                bus.arm_load()
        bus.processes["emulate"].send_signal(signal.SIGUSR1)
        until(bus.try_claim, 10)
        assert bus.play(id, bus.train()) == "delivered"
    # Last, since under umockdev a second program takes the first one's news of plugging.
    assert "second gate" in refusal(bus, cli)
    assert (touched(bus), len(bus.trains()), bus.breaches()) == ({"EMULATED"}, 2, [])


@pytest.mark.parametrize(
    ("port", "key", "value", "words"),
    [
        ("1-2", "serial", "EMULATE", "there is no USB device"),
        ("1-2", "idProduct", "0002", "there is no USB device"),
        ("1-3", "serial", "EMULATED", "more than one"),
    ],
)
def test_a_missing_or_doubled_unit_is_refused_and_none_is_tried(bus, cli, port, key, value, words):
    (sysfs(bus, port) / key).write_text(value)
    assert words in refusal(bus, cli)
    assert touched(bus) == set()


@pytest.mark.parametrize("serial", [{}, {"serial": ""}])
def test_the_serial_number_is_required(serial):
    with pytest.raises(ValueError, match="serial"):
        device_settings({"driver": "usb", "vendor_id": 1, "product_id": 2} | serial)


def test_the_cortex_study_runs_over_usb(usb_bus, cortex_demo):
    cortex_demo("usb")
