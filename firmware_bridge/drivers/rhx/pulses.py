"""A train in RHX's terms: the settings that play it, and what the stream must then show."""

from collections import deque

from stimloop.firmware_bridge.device import Capabilities, DeviceFault
from stimloop.firmware_bridge.drivers.rhx.stream import COMPLIANCE, Change
from stimloop.firmware_bridge.stimulus import Channel, Train

KEY = "f8"
SETTLE_US = 1000  # after each pulse; the refractory period may be no shorter


def settings(train: Train, channel: Channel, device: Capabilities, added_ticks: int) -> dict[str, str]:
    """All of a channel's, since RHX's window can change any. `added_ticks` lengthen each period.

    Numbers have the six digits with which RHX reads them back. That is within 0.5 µs of any time.
    """

    def exact_us(ticks: int) -> str:
        return f"{ticks * 1e6 / device.tick_hz:g}"

    def exact_ua(steps: int) -> str:
        return f"{abs(steps) * device.current_step_na / 1000:g}"

    (first_ticks, first_steps), (gap_ticks, _), (second_ticks, second_steps) = _parts(train, channel, device)
    return {
        "shape": "biphasicwithinterphasedelay" if gap_ticks else "biphasic",
        "polarity": "negativefirst" if train.cathodic_first else "positivefirst",
        "firstphaseamplitudemicroamps": exact_ua(first_steps),
        "secondphaseamplitudemicroamps": exact_ua(second_steps),
        "firstphasedurationmicroseconds": exact_us(first_ticks),
        "interphasedelaymicroseconds": exact_us(gap_ticks),
        "secondphasedurationmicroseconds": exact_us(second_ticks),
        "source": f"keypress{KEY}",
        "triggeredgeorlevel": "edge",
        "triggerhighorlow": "high",
        "posttriggerdelaymicroseconds": exact_us(device.ticks(channel.delay_us)),
        "pulseortrain": "pulsetrain" if train.pulse_count > 1 else "singlepulse",
        "numberofstimpulses": str(train.pulse_count),
        "pulsetrainperiodmicroseconds": exact_us(device.period_ticks(train.frequency_millihz) - added_ticks),
        "refractoryperiodmicroseconds": str(SETTLE_US),
        "enableampsettle": "true",
        "maintainampsettle": "false",
        "prestimampsettlemicroseconds": "0",
        "poststimampsettlemicroseconds": str(SETTLE_US),
        "enablechargerecovery": "false",
        "stimenabled": "true",
    }


class Tally:
    """Holds every edge of current in the stream against the train, to the sample and the step."""

    def __init__(self) -> None:
        self.began: int | None = None  # the tick of the trigger
        self._due: dict[int, deque[tuple[int, int]]] = {}  # by electrode: ticks from the trigger, and steps
        self._steps: dict[int, int] = {}

    def expect(self, train: Train, device: Capabilities) -> None:
        period = device.period_ticks(train.frequency_millihz)
        for channel in train.channels:
            edges, at, level = [], device.ticks(channel.delay_us), 0
            for ticks, steps in (*_parts(train, channel, device), (1, 0)):
                if ticks and steps != level:
                    edges.append((at, level := steps))
                at += ticks
            self._due[channel.electrode] = deque(
                (k * period + tick, steps) for k in range(train.pulse_count) for tick, steps in edges
            )

    def see(self, change: Change) -> None:
        electrode = change.electrode
        if change.word & COMPLIANCE:
            raise DeviceFault(
                f"electrode {electrode} reached the compliance limit; check its lead", electrode
            )
        if change.steps == self._steps.get(electrode, 0):
            return
        self._steps[electrode] = change.steps
        if not (due := self._due.get(electrode)):
            raise DeviceFault(
                f"electrode {electrode} gave a pulse that nobody asked for; was an F key pressed in RHX?"
            )
        tick, steps = due.popleft()
        if self.began is None:
            self.began = change.tick - tick
        if (change.tick - self.began, change.steps) != (tick, steps):
            raise DeviceFault(
                f"electrode {electrode} has a wrong period, width or current: {change.steps} steps at sample "
                f"{change.tick - self.began} of the train, where {steps} were due at {tick}"
            )

    def require_none_missed(self, ticks: int) -> None:
        for electrode, due in self._due.items():
            if due and self.began is not None and self.began + due[0][0] < ticks:
                raise DeviceFault(
                    f"electrode {electrode} has a wrong period or a missing pulse: nothing came at sample "
                    f"{due[0][0]} of the train"
                )


def _parts(train: Train, channel: Channel, device: Capabilities) -> list[tuple[int, int]]:
    """The first phase, the gap and the second, each as ticks and signed steps."""
    parts = [
        (device.ticks(train.cathodic_us), -(channel.cathodic_na // device.current_step_na)),
        (device.ticks(train.gap_us), 0),
        (device.ticks(train.anodic_us), channel.anodic_na // device.current_step_na),
    ]
    return parts if train.cathodic_first else parts[::-1]
