"""Who answers in a demo: a simulated subject, who feels what the emulator put out, or a person."""

import sys
from typing import Any

import numpy as np

from stimloop.daemon.study.stimulus.base import Trains
from stimloop.hil.rig.bench import Bench
from stimloop.hil.subjects.animal import Animal, Dose
from stimloop.hil.subjects.cortex import ANSWER_S, CortexSubject
from stimloop.hil.subjects.fitted import Fitted
from stimloop.hil.subjects.phosphenes import PhospheneSubject
from stimloop.hil.waveform import Waveform
from stimloop.service.errors import Refusal

FREQUENCY_STEP_HZ = 0.02  # of the spectrum in which a sine is looked for


class Participant:
    """An animal: its responses are recorded, so it answers nothing."""

    def __init__(self, bench: Bench, trains: Trains, seed: int) -> None:
        self._bench, self._trains, self._seed = bench, trains, seed

    def answer(self, trial: int) -> None:
        raise Refusal("this demo has nobody to answer a trial")

    def truth(self, recommended: Waveform) -> dict[str, Any]:
        return {"true_change_bpm": Animal(self._seed).true_change_bpm(Dose.of(recommended))}


class Implanted(Participant):
    def __init__(self, bench: Bench, trains: Trains, seed: int) -> None:
        self._bench, self._subject = bench, CortexSubject(trains.driven, seed)
        self._detects = trains.space.problem.response.kind == "detection"

    def answer(self, trial: int) -> None:
        felt = self._bench.output.trains()
        if self._detects:
            return self._bench.client.respond(
                trial, "yes" if self._subject.detects(felt[-1].waveform) else "no"
            )
        time_s = (felt[-1].at_ns - felt[0].at_ns) / 1e9 + ANSWER_S * len(felt)
        self._bench.client.respond(trial, self._subject.rate(felt[-1].waveform, time_s))

    def truth(self, recommended: Waveform) -> dict[str, Any]:
        subject = self._subject
        return {"true_rating": subject.true_rating(recommended), "effective_electrodes": subject.effective}


class Sighted(Participant):
    def __init__(self, bench: Bench, trains: Trains, seed: int) -> None:
        self._bench, self._subject = bench, PhospheneSubject(seed)

    def answer(self, trial: int) -> None:
        first, second = (self.strength(on.waveform) for on in self._bench.output.trains()[-2:])
        self._bench.client.respond(trial, self._subject.choose(first, second))

    def truth(self, recommended: Waveform) -> dict[str, Any]:
        return {"true_share": self.strength(recommended)}

    def strength(self, waveform: Waveform) -> float:
        """From the frequency, lag and peak that the samples hold."""
        if not (waveform.sampled and waveform.sampled.currents_na):
            return 0.0
        currents_na = np.array(list(waveform.sampled.currents_na.values()))
        spectra = np.fft.rfft(currents_na, round(1e6 / waveform.sampled.step_us / FREQUENCY_STEP_HZ))
        line = int(np.abs(spectra[0]).argmax())
        lag_deg = np.angle(spectra[0, line] / spectra[1, line], deg=True) if len(spectra) > 1 else None
        return self._subject.true_strength(line * FREQUENCY_STEP_HZ, lag_deg, currents_na.max() / 1000)


class FromData(Participant):
    """Gives the numbers that no recording does."""

    def __init__(self, bench: Bench, fitted: Fitted, seed: int) -> None:
        self._client, self._fitted, self._rng = bench.client, fitted, np.random.default_rng([seed, 3])
        if covariates := fitted.study.covariates:
            self._client.covariate({name: (each.low + each.high) / 2 for name, each in covariates.items()})

    def answer(self, trial: int) -> None:
        fitted, pending = self._fitted, self._client.status()["pending"]
        if not pending or pending["number"] != trial:
            return  # voided from another terminal
        setting = fitted.space.setting(pending["params"]) if pending["params"] else None
        answers = {
            name: fitted.unstimulated(name) if setting is None else fitted.respond(setting, self._rng, name)
            for name, spec in fitted.study.measures().items()
            if not spec.recorded
        }
        self._client.respond(trial, answers.pop("response", None), answers)


class Person(Participant):
    def answer(self, trial: int) -> None:
        client, paired = self._bench.client, self._trains.space.problem.response.paired
        while True:
            print(f"Trial {trial}: {self._question(paired)}: ", end="", file=sys.stderr, flush=True)
            typed = input().strip().lower()
            word = {"1": "first", "2": "second", "t": "tie", "r": "repeat"}.get(typed, typed)
            try:
                return client.respond(trial, word if paired else float(typed))
            except Refusal as error:
                if (client.status()["pending"] or {}).get("number") != trial:
                    return None  # answered or voided from another terminal
                print(error, file=sys.stderr)
            except ValueError:
                print("Type a whole number from 0 to 7.", file=sys.stderr)

    def truth(self, recommended: Waveform) -> dict[str, Any]:
        return {}

    def _question(self, paired: bool) -> str:
        if paired:  # an emulator evokes nothing, so say what it played
            pair = self._bench.client.status()["pending"]["pair"]
            played = " then ".join(f"{each['frequency_hz']} Hz at {each['phase_deg']}°" for each in pair)
            return f"{played}. Stronger: 1, 2, t for a tie or r to repeat"
        phases = self._bench.output.trains()[-1].waveform.phases
        currents_ua = [-phase.current_na // 1000 for phase in phases if phase.current_na < 0]
        return f"{sum(currents_ua)} µA on {len(currents_ua)} electrodes. Rating 0-7"
