"""Sanworks Pulse Pal 2. Each output plays a custom train once: the one form that ends by itself, at zero."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from stimloop.firmware_bridge.candidates import serial_number
from stimloop.firmware_bridge.device import Capabilities, Device, DeviceFault, FailSafe
from stimloop.firmware_bridge.drivers.remote_input import MS, START_MS, Dac, RemoteDriver, RemoteSettings
from stimloop.firmware_bridge.transport import SerialTransport
from stimloop.service.clock import Clock
from stimloop.service.signals import ending_put_off

FIRMWARE, TICK_US, CUSTOM_TRAINS = 21, 50, 2
ZERO_V, CODE = 32768, 16  # the DAC takes the top 12 of 16 bits
STOP_MS = 1000  # enough for it to read an upload first, during which nothing plays
STUCK_MS = 500  # a device that takes no byte of a message for this long has hung
WATCH_MS, CLICK_MS = 200, 900  # a joystick click aborts a block, and then keeps the device silent for 1 s

MENU, ACK, HELLO_REPLY = 213, b"\x01", struct.pack("<BI", 75, FIRMWARE)
HELLO, ABORT = bytes([MENU, 72]), bytes([MENU, 80])
# Another build also calls itself 21, but orders the fields of ops 73 and 82 otherwise. Only it answers this.
OTHER_BUILD = bytes([MENU, 92])
IF_HUNG = (
    "If its joystick does nothing, it has hung: take the subject out of circuit, and only then turn its "
    "power off and on, since a fault of its card would start it with 5 V pulses linked to trigger input 1"
)


def program(trains: int, sample_ticks: int) -> bytes:
    """Every setting: all at 0 V, no trigger linked, and the first outputs each on its own custom train."""
    times = struct.pack("<8I", sample_ticks, 0, 0, sample_ticks, 0, 0, sample_ticks, 0) * 4
    modes = b"".join(bytes([0, output if output <= trains else 0, 0, 0]) for output in (1, 2, 3, 4))
    return bytes([MENU, 73]) + times + struct.pack("<H", ZERO_V) * 12 + modes + bytes(10)


def upload(train: int, codes: list[int], sample_ticks: int) -> bytes:
    count = len(codes)
    onsets, levels = range(0, count * sample_ticks, sample_ticks), (ZERO_V + CODE * each for each in codes)
    return struct.pack(f"<BBI{count}I{count}H", MENU, 74 + train, count, *onsets, *levels)


# The device takes one message a tick, so the second abort ends what a remembered trigger began after the
# first. Op 82 clears each endless flag, and the last abort drives the new resting voltage.
SILENCE = ABORT * 2 + program(0, 2) + b"".join(bytes([MENU, 82, k, 0]) for k in (1, 2, 3, 4)) + ABORT + HELLO
SILENCE_REPLY = ACK * 5 + HELLO_REPLY
START_UP_FILE = b"default.pps"  # on its card. As it comes, it links 5 V pulses to trigger input 1.
SAVE = bytes([MENU, 90, 1, len(START_UP_FILE)]) + START_UP_FILE


class Settings(RemoteSettings, frozen=True, kw_only=True):
    port: str
    sample_us: Annotated[int, Meta(ge=100, le=10_000, multiple_of=100)] = 1000

    def __post_init__(self) -> None:
        if len(self.ma_per_volt) > CUSTOM_TRAINS:
            raise ValueError(f"a Pulse Pal holds {CUSTOM_TRAINS} waveforms, so ma_per_volt can list no more")
        super().__post_init__()

    def dac(self) -> Dac:
        return Dac(bits=12, range_v=10, sample_us=self.sample_us, most_samples=5000)

    def open(self, folder: Path, clock: Clock) -> Device:
        port = folder / self.port
        return PulsePal(self, port, SerialTransport(str(port), 115_200), clock)  # USB ignores the rate


class PulsePal(RemoteDriver):
    fail_safe = FailSafe(
        STOP_MS,
        START_MS + CLICK_MS,
        "a block ends by itself at 0 V, but the joystick can replay it; and an upload that was cut off hangs "
        "the Pulse Pal until a power cycle",
        stays_live=True,
    )

    def __init__(self, settings: Settings, port: Path, link: SerialTransport, clock: Clock) -> None:
        super().__init__(settings, clock)
        self._port, self._link, self._sample_ticks = port, link, settings.sample_us // TICK_US
        self._heard = b""
        self._identified = self._asking = False

    def connect(self) -> Capabilities:
        self._identified = False
        self.abort()
        by_ns = self._clock.live_ns() + STOP_MS * MS
        self._wait(self._ask(SAVE + HELLO, HELLO_REPLY, by_ns))  # so that it starts up silent, too
        serial = f"Pulse Pal {serial_number(self._port) or f'at {self._port.name}'}, firmware {FIRMWARE}"
        return replace(self._scales.declared(), serial=serial)

    def wake_on(self) -> list[int]:
        return self._link.wake_on() if self._asking and self._block else super().wake_on()

    def _load(self, outputs: list[list[int]]) -> Iterator[None]:
        self._link.read(0)
        uploads = [upload(train, codes, self._sample_ticks) for train, codes in enumerate(outputs, 1)]
        for message in [*uploads, program(len(outputs), self._sample_ticks)]:
            # A message that was misread is acknowledged too; the handshake shows that it ended in step.
            yield from self._ask(message + HELLO, ACK + HELLO_REPLY, self._start_by_ns)

    def _run(self, duration_us: int) -> Iterator[None]:
        now_ns, mask = self._clock.live_ns, (1 << len(self._scales.ma_per_volt)) - 1
        asked_ns = now_ns()
        yield from self._ask(bytes([MENU, 77, mask]) + HELLO, HELLO_REPLY, asked_ns + CLICK_MS * MS)
        end_ns = now_ns() + duration_us * 1001 + 5 * MS  # its clock may be slower than ours
        while True:
            while now_ns() < min(end_ns, asked_ns + WATCH_MS * MS):
                yield
            # Timed from the question before, so that no second of silence fits between two answers.
            by_ns, asked_ns = asked_ns + CLICK_MS * MS, now_ns()
            if asked_ns >= end_ns:
                yield from self._ask(SILENCE, SILENCE_REPLY, by_ns)
                return
            yield from self._ask(HELLO, HELLO_REPLY, by_ns)

    def _silence(self) -> None:
        by_ns = self._clock.live_ns() + STOP_MS * MS
        try:
            if not self._identified:  # no settings go to firmware that might read them as voltages
                self._link.read(0)
                self._wait(self._ask(ABORT * 2 + OTHER_BUILD + HELLO, HELLO_REPLY, by_ns))
                self._identified = True
            self._wait(self._ask(SILENCE, SILENCE_REPLY, by_ns, after_others=True))
        except DeviceFault:
            self._identified = False
            raise

    def _wait(self, asking: Iterator[None]) -> None:
        for _ in asking:
            self._heard += self._link.read(0.002)

    def _ask(self, message: bytes, reply: bytes, by_ns: int, *, after_others: bool = False) -> Iterator[None]:
        self._heard, self._asking = b"", True
        self._send(message)
        while True:
            self._heard += self._link.read(0)
            if self._clock.live_ns() > by_ns:
                raise DeviceFault(
                    f"the Pulse Pal did not answer in time, as after a click of its joystick. {IF_HUNG}"
                )
            if not after_others and not reply.startswith(self._heard):
                raise DeviceFault(
                    f"expected {reply.hex(' ')} from a Pulse Pal 2 with the firmware {FIRMWARE} of "
                    f"docs/devices/pulse_pal.md, but heard {self._heard[:12].hex(' ')}"
                )
            if self._heard.endswith(reply):
                self._asking = False
                return
            yield

    @ending_put_off()
    def _send(self, message: bytes) -> None:
        """Whole, with nothing else done meanwhile: if the device runs out of bytes in mid-message, it hangs.

        Its firmware waits for the next byte inside a timer interrupt, which holds off USB and its timeout.
        """
        taken_ns = self._clock.live_ns()
        while True:
            now_ns, taken = self._clock.live_ns(), self._link.write_some(message)
            if not (message := message[taken:]):
                return
            if taken:
                taken_ns = self._clock.live_ns()
            elif now_ns > taken_ns + STUCK_MS * MS:
                raise DeviceFault(f"the Pulse Pal took only part of a message. {IF_HUNG}")
            else:  # the port is full, so the device has plenty to read meanwhile
                self._heard += self._link.read(0.001)
