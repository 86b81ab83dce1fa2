"""Our own wire protocol, on a pair of USB bulk endpoints."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Annotated, Any

import usb.core
import usb.util
from msgspec import Meta

from stimloop.firmware_bridge.candidates import usb_addresses
from stimloop.firmware_bridge.device import Device, DeviceFault, DeviceSettings
from stimloop.firmware_bridge.drivers.framed import FramedDriver
from stimloop.service.clock import Clock

WRITE_MS = 100
READ_BYTES = 16384  # whole packets, at any speed
MOST_READS = 8

UsbId = Annotated[int, Meta(ge=0, le=0xFFFF)]


class Settings(DeviceSettings, frozen=True, kw_only=True):
    vendor_id: UsbId
    product_id: UsbId
    serial: Annotated[str, Meta(min_length=1)]

    def open(self, folder: Path, clock: Clock) -> Device:
        return FramedDriver(UsbTransport(self.vendor_id, self.product_id, self.serial), clock, Random())


class UsbTransport:
    def __init__(self, vendor_id: int, product_id: int, serial: str) -> None:
        self._usb_id, self._serial = f"{vendor_id:04x}:{product_id:04x}", serial
        self._name = f"USB device {self._usb_id} with serial {serial}"
        self._device: Any = None
        self._in: Any = None
        self._out: Any = None

    def write(self, data: bytes) -> None:
        with self._open():
            # One more zero is an empty frame. It makes the last packet short, which ends the transfer.
            if len(data) % self._out.wMaxPacketSize == 0:
                data += b"\0"
            if self._out.write(data, WRITE_MS) != len(data):
                raise TimeoutError("it took only part of a frame")

    def read(self, timeout_s: float) -> bytes:
        data = b""
        with self._open(), suppress(usb.core.USBTimeoutError):
            # Each reply may be a transfer of its own. To libusb, a timeout of 0 is none at all.
            for _ in range(MOST_READS):
                data += bytes(self._in.read(READ_BYTES, 1 if data else max(1, math.ceil(timeout_s * 1000))))
                timeout_s = 0
        return data

    def wake_on(self) -> list[int]:
        return []  # pyusb has no descriptor to wait on, so news waits for the next poll

    @contextmanager
    def _open(self) -> Iterator[None]:
        try:
            if self._device is None:
                self._claim()
            yield
        except usb.core.NoBackendError:
            raise DeviceFault("libusb was not found; install libusb-1.0-0") from None
        except (OSError, NotImplementedError) as error:  # pyusb raises both
            self._close()
            number = getattr(error, "errno", None)
            if number == errno.EBUSY:
                raise DeviceFault(f"{self._name} is held by another program, such as a second gate") from None
            advice = "give this user access with a udev rule" if number == errno.EACCES else "check the cable"
            raise DeviceFault(f"{self._name} failed ({error}); {advice}") from None

    def _claim(self) -> None:
        # The kernel already knows each serial number. Asking the units for theirs would open them all.
        addresses = usb_addresses(self._usb_id, self._serial)
        if len(addresses) > 1:
            raise DeviceFault(f"more than one {self._name} is plugged in; give each its own serial number")
        self._device = usb.core.find(custom_match=lambda each: (each.bus, each.address) in addresses)
        if self._device is None:
            raise DeviceFault(f"there is no {self._name}; check the cable, and see `stimloop devices`")
        for interface in self._device.get_active_configuration():
            bulk = {
                usb.util.endpoint_direction(each.bEndpointAddress): each
                for each in reversed(interface.endpoints())
                if usb.util.endpoint_type(each.bmAttributes) == usb.util.ENDPOINT_TYPE_BULK
            }
            if interface.bInterfaceClass == 0xFF and not interface.bAlternateSetting and len(bulk) == 2:
                usb.util.claim_interface(self._device, interface)
                self._in, self._out = bulk[usb.util.ENDPOINT_IN], bulk[usb.util.ENDPOINT_OUT]
                return
        self._close()
        raise DeviceFault(f"{self._name} has no vendor-class interface with a bulk endpoint each way")

    def _close(self) -> None:
        device, self._device = self._device, None
        if device is not None:
            usb.util.dispose_resources(device)
