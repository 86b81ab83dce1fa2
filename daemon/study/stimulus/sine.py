"""Blocks of sine waves, with ramps."""

from stimloop.daemon.study.schema import OF_SINES, Study
from stimloop.daemon.study.stimulus.base import EACH_ITS_OWN, Trains, exact
from stimloop.firmware_bridge.stimulus import Sine, SineChannel
from stimloop.models.measures.recorded import EvokedSize
from stimloop.models.space.axes import Params
from stimloop.service.errors import Refusal


class SineTrains(Trains):
    name, searchable, may_be_zero = "a sine", OF_SINES, ("current_ua", "frequency_hz")
    only_fixed, on_montage = ("electrodes", "lagging", "ramp_ms"), True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._require_one_of("electrodes", EACH_ITS_OWN)
        for name in ("current_ua", "frequency_hz", "train_duration_ms", "ramp_ms"):
            self._require_one_of(name)
        self.ramp_us = exact(self.stimulus.ramp_ms, 1000, "ramp_ms")
        self.driven = self.electrodes or self.stimulus.electrodes
        if len(set(self.driven)) < len(self.driven) or not set(self.stimulus.lagging) < set(self.driven):
            raise Refusal("[stimulus] list each of electrodes once, and under lagging some of them, not all")
        if len(self.driven) == 1 and self.has("phase_deg"):
            raise Refusal("phase_deg is a lag between electrodes, and this study has one; remove it")
        if any(isinstance(spec, EvokedSize) for spec in study.measures().values()):
            raise Refusal("an ecap or emg follows a pulse, and a sine has none")

    def train(self, params: Params) -> Sine:
        values = self.fixed | params
        frequency_millihz = exact(values["frequency_hz"], 1000, "frequency_hz")
        lag_millideg = exact(values.get("phase_deg", 0), 1000, "phase_deg") % 360_000
        currents_ua = values["current_ua"] if self.electrodes else [values["current_ua"]] * len(self.driven)
        lags = dict.fromkeys(self.stimulus.lagging or self.driven[1:], lag_millideg)
        channels = tuple(
            SineChannel(electrode, exact(current_ua, 1000, "current_ua"), lags.get(electrode, 0))
            for electrode, current_ua in zip(self.driven, currents_ua, strict=True)
            if current_ua and frequency_millihz  # a sine of 0 Hz with a lag would be direct current
        )
        duration_us = exact(values["train_duration_ms"], 1000, "train_duration_ms")
        return Sine(channels, frequency_millihz, duration_us, self.ramp_us)
