"""The emulator of our own protocol, as a USB bulk device that real libusb reaches through umockdev."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from stimloop.hil.devices import serial
from stimloop.hil.devices.emulator import CAPABILITIES
from stimloop.hil.devices.stage import PORT, Stage
from stimloop.service.errors import Refusal

VENDOR_ID, PRODUCT_ID = 0x1209, 0x0001
SYSTEM_PYTHON = "/usr/bin/python3"  # which has `gi`
PACKAGES = "libusb-1.0-0, umockdev, gir1.2-umockdev-1.0 and python3-gi"


def run(stage: Stage) -> None:
    if not shutil.which("umockdev-wrapper"):
        raise Refusal(f"an emulated USB bus needs {PACKAGES}")
    command = ["umockdev-wrapper", SYSTEM_PYTHON, "-I", str(Path(__file__).with_name("usb_bus.py"))]
    command += [str(stage.folder / PORT), str(VENDOR_ID), str(PRODUCT_ID), CAPABILITIES.serial]
    table = {"driver": "usb", "vendor_id": VENDOR_ID, "product_id": PRODUCT_ID, "serial": CAPABILITIES.serial}

    def plugged_in() -> None:
        # The bus ends when its input closes, and so with this process, however that ends.
        pipe = subprocess.PIPE
        bus = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
        stack.enter_context(bus)
        assert bus.stdout is not None
        if not (root := bus.stdout.readline().strip()):
            raise Refusal(f"the emulated USB bus did not start; it needs {PACKAGES}")
        env = {"LD_PRELOAD": "libumockdev-preload.so.0", "UMOCKDEV_DIR": root}
        stage.announce(table | {"emulated": True}, env)

    with ExitStack() as stack:
        serial.serve(stage, plugged_in)
