"""Plain stimuli on one electrode that suit a rig's limits and its device."""

import math
from decimal import Decimal

from msgspec.structs import replace

from stimloop.firmware_bridge.device import Capabilities
from stimloop.firmware_bridge.stimulus import Channel, Sine, SineChannel, Stimulus, Train
from stimloop.safety.limits import Limits, Map, Montage

PROBE_HZ, PROBE_US, PROBE_S = 10, 100, 0.4


def probe(
    limits: Limits, device: Capabilities, electrode: int, current_na: int, duration_s: float = PROBE_S
) -> Stimulus:
    """A slow one."""
    current_na = current_na and max(current_na, device.min_current_na)
    if isinstance(limits, Montage):
        millihz = math.ceil(
            1000 * min(max(Decimal(2 * PROBE_HZ), limits.min_frequency_hz), limits.max_frequency_hz)
        )
        ramp_us = _on_grid(max(float(limits.min_ramp_ms) * 1000, 50_000), device)
        duration_us = _on_grid(max(duration_s * 1e6, 2 * ramp_us + 3e9 / millihz), device)
        return Sine((SineChannel(electrode, current_na),), millihz, duration_us, ramp_us)
    longest_s = min(duration_s, _longest_us(limits, device) / 1e6)
    pulse = _pulse(limits, device, electrode, current_na, min(PROBE_US, int(limits.max_phase_us) // 2))
    return _repeated(pulse, limits, device, max(PROBE_HZ, 2 / longest_s), longest_s)


def fastest(limits: Limits, device: Capabilities, electrode: int, current_na: int) -> Stimulus:
    """As like a study's train as the limits can tell: at the highest frequency, and with a gap."""
    slow = probe(limits, device, electrode, current_na)
    if not (isinstance(slow, Train) and isinstance(limits, Map)):
        return slow
    gap_us = _on_grid(max(device.min_phase_us, int(limits.max_gap_us) // 2), device)
    pulse = replace(slow, gap_us=gap_us) if gap_us <= min(int(limits.max_gap_us), PROBE_US) else slow
    room_hz = 10**6 / (2 * pulse.pulse_us + device.min_idle_us)
    return _repeated(pulse, limits, device, room_hz, min(PROBE_S, _longest_us(limits, device) / 1e6))


def narrowest(limits: Limits, device: Capabilities, electrode: int, current_na: int) -> Stimulus:
    """The one that reaches the highest current, since it carries the least charge."""
    slow = probe(limits, device, electrode, current_na)
    if not (isinstance(slow, Train) and isinstance(limits, Map)):
        return slow
    width_us = _pulse(limits, device, electrode, current_na, 0).cathodic_us
    return replace(slow, cathodic_us=width_us, anodic_us=width_us)


def _pulse(limits: Map, device: Capabilities, electrode: int, current_na: int, wish_us: int) -> Train:
    width_us = _on_grid(max(float(limits.min_phase_us), device.min_phase_us, wish_us), device)
    return Train((Channel(electrode, current_na, current_na),), width_us, 0, width_us, 1000, 1)


def _repeated(pulse: Train, limits: Map, device: Capabilities, wish_hz: float, longest_s: float) -> Train:
    millihz = device.playable_millihz(int(1000 * min(wish_hz, float(limits.max_frequency_hz))))
    count = max(1, min(int(longest_s * millihz / 1000 + 1e-9), device.max_pulse_count))
    train = replace(pulse, frequency_millihz=millihz, pulse_count=count)
    if device.duration_us(train) > _longest_us(limits, device):
        return replace(train, pulse_count=max(1, count - 1))
    return train


def _longest_us(limits: Map, device: Capabilities) -> int:
    return min(int(limits.max_train_ms * 1000), device.max_duration_us)


def _on_grid(least_us: float, device: Capabilities) -> int:
    ticks = max(1, device.ticks(math.ceil(least_us)))
    return device.time_us(ticks if device.time_us(ticks) >= least_us else ticks + 1)
