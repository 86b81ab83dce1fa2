"""An oscilloscope on an emulator's output, for commissioning."""

from collections.abc import Callable

from stimloop.hil.waveform import Waveform
from stimloop.safety.probing import Scope


def scope_on(latest: Callable[[], Waveform]) -> Scope:
    return Scope(lambda _: latest().peak_na / 1000, lambda _: _negative_first_or_together(latest()))


def _negative_first_or_together(waveform: Waveform) -> bool:
    if waveform.sampled:
        first, second = waveform.sampled.currents_na.values()
        return sum(one * other for one, other in zip(first, second, strict=True)) > 0
    return min(waveform.phases, key=lambda phase: phase.start_us).current_na < 0
