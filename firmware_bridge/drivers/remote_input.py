"""What the drivers share that play sines as a voltage, into the remote inputs of tACS stimulators."""

import heapq
import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from msgspec import Meta

from stimloop.firmware_bridge.device import Capabilities, Device, DeviceFault, DeviceSettings
from stimloop.firmware_bridge.drivers.waking import ALWAYS_READABLE
from stimloop.firmware_bridge.stimulus import Outcome, Sine, Stimulus
from stimloop.service.clock import Clock

MS = 10**6
START_MS = 2000  # a block that is not under way by then is never started
SAMPLES_PER_CYCLE = 10  # at least
CODES_PER_STEP = 4  # at least, or the weakest sine would be nearly square

Scale = Annotated[float, Meta(ge=0.001, le=100)]


class Dac(NamedTuple):
    bits: int
    range_v: float  # either side of zero
    sample_us: int
    most_samples: int  # of each output

    @property
    def code_v(self) -> float:
        return self.range_v / (1 << self.bits - 1)


class RemoteSettings(DeviceSettings, frozen=True, kw_only=True):
    # One for each electrode, since no two stimulators or dividers are alike. It includes any divider.
    ma_per_volt: Annotated[tuple[Scale, ...], Meta(min_length=1, max_length=4)]
    zero_error_mv: Annotated[float, Meta(gt=0, le=1000)]  # the most that an output is off when set to 0 V
    current_step_ua: Annotated[int, Meta(ge=1, le=1000)] = 25

    def __post_init__(self) -> None:
        least_ua = math.ceil(CODES_PER_STEP * max(self._code_na()) / 1000)
        if self.current_step_ua < least_ua:
            raise ValueError(
                f"at this ma_per_volt the DAC is too coarse for current_step_ua = {self.current_step_ua}; "
                f"fit a divider, or raise it to {least_ua}"
            )

    def dac(self) -> Dac:
        raise NotImplementedError

    def declared(self) -> Capabilities:
        dac, step_na = self.dac(), self.current_step_ua * 1000
        full_na = int(min(self._code_na()) * ((1 << dac.bits - 1) - 1))
        return Capabilities(
            serial=self.driver,
            emulated=False,
            first_electrode=1,
            last_electrode=len(self.ma_per_volt),
            current_step_na=step_na,
            max_current_na=full_na // step_na * step_na,
            time_step_us=dac.sample_us,
            measures_impedance=False,
            max_sine_hz=10**6 // (SAMPLES_PER_CYCLE * dac.sample_us),
            offset_na=math.ceil(round(self.zero_error_mv * max(self.ma_per_volt) * 1000, 6)),
            max_channels=len(self.ma_per_volt),
            max_pulse_count=0,
            max_duration_us=dac.most_samples * dac.sample_us,
        )

    def codes(self, sine: Sine, electrode: int) -> list[int]:
        """Signed DAC codes. None is above the peak, the last is 0, and so is their sum."""
        sample_us = self.dac().sample_us
        channel = next((each for each in sine.channels if each.electrode == electrode), None)
        if not (channel and channel.peak_na and sine.frequency_millihz):
            return [0] * (sine.duration_us // sample_us)
        top = math.floor(channel.peak_na / self._code_na()[electrode - 1])
        # A sample's mean, not its middle: held steps would otherwise pass more charge than the sine does.
        half_rad = math.pi * sine.frequency_millihz * sample_us / 1e9
        gain = top / channel.peak_na * math.sin(half_rad) / half_rad
        return [*_balanced([gain * each for each in sine.samples_na(channel, sample_us)[:-1]]), 0]

    def _code_na(self) -> list[float]:
        return [self.dac().code_v * scale * 10**6 for scale in self.ma_per_volt]


def _balanced(exact: list[float]) -> list[int]:
    """Round, then move the samples that rounding pushed furthest back towards zero until the sum is 0."""
    codes = list(map(round, exact))
    while excess := sum(codes):
        sign = 1 if excess > 0 else -1
        pushed = [(sign * (code - exact[k]), k) for k, code in enumerate(codes) if code * sign > 0]
        for _, k in heapq.nlargest(abs(excess), pushed):
            codes[k] -= sign
    return codes


class RemoteDriver(Device):
    """A block is a generator that `poll` advances, so that a stop is heard between any two of its steps."""

    def __init__(self, settings: RemoteSettings, clock: Clock) -> None:
        self._scales, self._clock = settings, clock
        self._block: Iterator[None] | None = None
        self._outcome = Outcome.NOT_DELIVERED  # should the block be stopped now
        self._start_by_ns = 0

    def play(self, train: Stimulus) -> None:
        self._outcome = Outcome.NOT_DELIVERED
        if not isinstance(train, Sine):
            raise DeviceFault("a remote input plays only sines")
        self._start_by_ns, self._block = self._clock.live_ns() + START_MS * MS, self._steps(train)

    def poll(self) -> Outcome | None:
        if self._block is None:
            return None
        try:
            next(self._block)
        except StopIteration:
            self._block, self._outcome = None, Outcome.DELIVERED
            return self._outcome
        except DeviceFault:
            self._block = None
            if self._outcome == Outcome.CUT_SHORT:
                self._outcome = Outcome.UNKNOWN
            raise
        return None

    def abort(self) -> Outcome:
        self._block = None
        self._silence()
        return self._outcome

    def wake_on(self) -> list[int]:
        loading = self._block is not None and self._outcome == Outcome.NOT_DELIVERED
        return [ALWAYS_READABLE] if loading else []

    def impedance_ohm(self, electrode: int) -> int:
        raise DeviceFault("a remote input measures no impedance; type the stimulator's own reading")

    def _steps(self, sine: Sine) -> Iterator[None]:
        outputs = []
        for electrode in range(1, len(self._scales.ma_per_volt) + 1):  # so a sham is played too, as zeros
            outputs.append(self._scales.codes(sine, electrode))
            yield
        yield from self._load(outputs)
        yield  # a stop that came meanwhile is heard before the start
        if self._clock.live_ns() > self._start_by_ns:
            raise DeviceFault(f"the block took over {START_MS} ms to load, and was not started")
        self._outcome = Outcome.CUT_SHORT
        yield from self._run(sine.duration_us)

    def _load(self, outputs: list[list[int]]) -> Iterator[None]:
        raise NotImplementedError

    def _run(self, duration_us: int) -> Iterator[None]:
        """Start, and end only once the whole block has played and nothing is left loaded."""
        raise NotImplementedError

    def _silence(self) -> None:
        """Return only when every output is confirmed at 0 V."""
        raise NotImplementedError
