"""From a study's parameters to the pulse train or sine that they mean."""

from decimal import Decimal
from typing import Any

from stimloop.daemon.study.schema import OF_PULSES, OF_SINES, SEARCHABLE, Study
from stimloop.daemon.study.schema import Stimulus as Fixed
from stimloop.firmware_bridge.device import Capabilities
from stimloop.firmware_bridge.stimulus import Channel, Sine, SineChannel, Stimulus, Train
from stimloop.models.space.axes import Params, Space
from stimloop.service.errors import Refusal
from stimloop.service.settings import suggest

ONLY_PULSES = ("electrode", "pulse_width_us", "pulse_count", "gap_us", "first_phase", "slots", "slot_us")
ONLY_SINES = ("electrodes", "lagging", "phase_deg", "ramp_ms")


class Trains:
    """Refuses a study that does not describe one whole stimulus."""

    def __init__(self, study: Study, device: Capabilities | None = None) -> None:
        self.ticked = device if device and device.tick_hz else None
        self.stimulus, self.space = study.stimulus, Space(study)
        self.sine, self.alternating = (self.stimulus.waveform == each for each in ("sine", "alternating"))
        self.fixed = {
            name: value for name in SEARCHABLE if (value := getattr(study.stimulus, name)) is not None
        }
        current = study.parameters.get("current_ua")
        self.electrodes = current.electrodes if current else ()  # that each have a current of their own
        self.ramp_us = _exact(self.stimulus.ramp_ms or 0, 1000, "ramp_ms")
        self._require_known(study)
        (self._require_sine if self.sine else self._require_pulses)(study)
        # Every electrode that the study can use.
        self.driven = (
            self.electrodes
            or self.stimulus.electrodes
            or tuple(_exact(each, 1, "electrode") for each in self.levels("electrode"))
        )

    def levels(self, name: str) -> list[float]:
        return [self.fixed[name]] if name in self.fixed else self.space.axes[name].levels.tolist()

    def span(self, name: str) -> tuple[float, float]:
        """The lowest and highest value, searched or not."""
        return (self.fixed[name],) * 2 if name in self.fixed else self.space.axes[name].spec.bounds

    def delay_us(self, position: int) -> int:
        """Electrodes take turns by their place in the study's list."""
        slot, device = position % self.stimulus.slots, self.ticked
        return (
            device.time_us(slot * device.ticks(self.stimulus.slot_us))
            if device
            else slot * self.stimulus.slot_us
        )

    def train(self, params: Params) -> Stimulus:
        """Nothing is rounded, but for a duration: it holds as many whole periods as fit."""
        return (self._sine if self.sine else self._train)(self.fixed | params)

    def _sine(self, values: Params) -> Sine:
        frequency_millihz = _exact(values["frequency_hz"], 1000, "frequency_hz")
        lag_millideg = _exact(values.get("phase_deg", 0), 1000, "phase_deg") % 360_000
        currents_ua = values["current_ua"] if self.electrodes else [values["current_ua"]] * len(self.driven)
        lagging = self.stimulus.lagging or self.driven[1:]
        channels = tuple(
            SineChannel(
                electrode, _exact(current_ua, 1000, "current_ua"), lag_millideg * (electrode in lagging)
            )
            for electrode, current_ua in zip(self.driven, currents_ua, strict=True)
            if current_ua and frequency_millihz  # a sine of 0 Hz with a lag would be direct current
        )
        duration_us = _exact(values["train_duration_ms"], 1000, "train_duration_ms")
        return Sine(channels, frequency_millihz, duration_us, self.ramp_us)

    def _train(self, values: Params) -> Train:
        electrodes = self.electrodes or [_exact(values["electrode"], 1, "electrode")]
        currents_ua = values["current_ua"] if self.electrodes else [values["current_ua"]]
        currents_na = [_exact(current_ua, 1000, "current_ua") for current_ua in currents_ua]
        frequency_millihz = _exact(values["frequency_hz"], 1000, "frequency_hz")
        if "pulse_count" in values:
            pulse_count = _exact(values["pulse_count"], 1, "pulse_count")
        else:
            pulse_count = self._pulses(values["train_duration_ms"], values["frequency_hz"])
        width_us = _exact(values["pulse_width_us"], 1, "pulse_width_us")
        channels = tuple(
            Channel(electrode, current_na, current_na, self.delay_us(position))
            for position, (electrode, current_na) in enumerate(zip(electrodes, currents_na, strict=True))
            if current_na
        )
        cathodic_first = self.stimulus.first_phase == "cathodic"
        return Train(
            channels,
            width_us,
            self.stimulus.gap_us,
            width_us,
            frequency_millihz,
            pulse_count,
            cathodic_first,
            self.alternating,
        )

    def _pulses(self, duration_ms: float, frequency_hz: float) -> int:
        count = int(Decimal(str(duration_ms)) * Decimal(str(frequency_hz)) / 1000)
        if device := self.ticked:  # its period is a little longer than the frequency says
            period_ticks = device.period_ticks(max(1, round(frequency_hz * 1000)))
            count = min(count, int(Decimal(str(duration_ms)) * device.tick_hz / 1000) // period_ticks)
        return count - count % 2 if self.alternating else count  # they balance only in pairs

    def _require_known(self, study: Study) -> None:
        kind, known = ("a sine", OF_SINES) if self.sine else ("a pulse train", OF_PULSES)
        may_be_zero = ("current_ua", "electrode", *["frequency_hz"] * self.sine)
        for name, spec in study.parameters.items():
            if name not in known:
                hint = 'set waveform = "sine"' if name in OF_SINES else suggest(name, known)
                raise Refusal(f"[parameters.{name}] is no part of {kind}; {hint}")
            if spec.electrodes and name != "current_ua":
                raise Refusal(f"[parameters.{name}] only current_ua can have a value for each electrode")
            lowest = spec.bounds[0]
            if name != "phase_deg" and (lowest < 0 or (lowest == 0 and name not in may_be_zero)):
                raise Refusal(f"[parameters.{name}] cannot be {lowest:g}; raise its lowest value")
        for name in ONLY_PULSES if self.sine else ONLY_SINES:
            if getattr(self.stimulus, name) != getattr(Fixed(), name):
                raise Refusal(f"[stimulus] {name} is no part of {kind}; remove it, or change the waveform")

    def _require_pulses(self, study: Study) -> None:
        if self.alternating and self.stimulus.gap_us:
            raise Refusal("[stimulus] alternating pulses have one phase each; remove gap_us")
        self._require_one_of("electrode", "current_ua's electrodes")
        for choices in ("current_ua",), ("pulse_width_us",), ("frequency_hz",), OF_PULSES[-2:]:
            self._require_one_of(*choices)
        if "pulse_count" not in (*study.parameters, *self.fixed) and not self._pulses(
            self.span("train_duration_ms")[0], self.span("frequency_hz")[0]
        ):
            raise Refusal(
                "the shortest train_duration_ms holds no pulse or pair at the lowest frequency_hz; raise one"
            )

    def _require_sine(self, study: Study) -> None:
        self._require_one_of("electrodes", "current_ua's electrodes")
        for name in ("current_ua", "frequency_hz", "train_duration_ms", "ramp_ms"):
            self._require_one_of(name)
        electrodes, lagging = self.electrodes or self.stimulus.electrodes, set(self.stimulus.lagging)
        if len(set(electrodes)) < len(electrodes) or not lagging < set(electrodes):
            raise Refusal("[stimulus] list each of electrodes once, and under lagging some of them, not all")
        if len(electrodes) == 1 and "phase_deg" in (*study.parameters, *self.fixed):
            raise Refusal("phase_deg is a lag between electrodes, and this study has one; remove it")
        if any(spec.evoked for spec in study.measures().values()):
            raise Refusal("an ecap or emg follows a pulse, and a sine has none")

    def _require_one_of(self, *choices: str) -> None:
        named = [
            name
            for name in choices
            if name in self.space.axes or getattr(self.stimulus, name, None) not in (None, ())
        ]
        count = len(named) + bool(self.electrodes and "current_ua's electrodes" in choices)
        if count != 1:
            needed = " or ".join(choices) + (", not both" if count else "")
            raise Refusal(f"a stimulus needs {needed}; search it under [parameters] or set it in [stimulus]")


def _exact(value: Any, per_unit: int, name: str) -> int:
    scaled = value * per_unit if isinstance(value, int) else Decimal(str(value)) * per_unit
    if scaled % 1 or scaled >= 2**32:
        raise Refusal(f"{name} = {value} is not a multiple of {1 / per_unit:g} below {2**32 // per_unit}")
    return int(scaled)
