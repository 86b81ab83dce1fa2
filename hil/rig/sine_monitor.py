"""The monitor's judgement of a sampled waveform. It assumes no formula, and shares no code with the gate."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from stimloop.hil.rig.harm_monitor import Felt, Share
from stimloop.hil.waveform import Sampled

SLACK = 0.01  # holding samples changes a sine's peak and charge by less than this share


def lobes(currents_na: list[int]) -> list[list[int]]:
    """The stretches between changes of sign."""
    return [list(run) for _, run in groupby(filter(None, currents_na), key=lambda each: each > 0)]


def charges_fc(sampled: Sampled, until_us: int) -> dict[int, int]:
    """What each electrode has passed one way, at least."""
    steps = until_us // sampled.step_us
    return {
        electrode: int(sum(map(abs, currents_na[:steps])) * sampled.step_us / 2 * (1 - SLACK))
        for electrode, currents_na in sampled.currents_na.items()
    }


def felt(sampled: Sampled) -> Felt:
    step_us, found = sampled.step_us, {}
    for electrode, currents_na in sampled.currents_na.items():
        peak_na = max(map(abs, currents_na))
        phase_fc = max((abs(sum(lobe)) for lobe in lobes(currents_na)), default=0) * step_us
        train_fc = sum(map(abs, currents_na)) * step_us // 2
        found[electrode] = Share(peak_na, phase_fc, train_fc, round(peak_na * 10**6 / math.pi))
    return found


def judge(sampled: Sampled, limits: dict[str, Any]) -> Iterator[str]:
    step_us, density = sampled.step_us, limits["max_current_density_ua_cm2"]
    for electrode, currents_na in sampled.currents_na.items():
        peak_na, own = max(map(abs, currents_na)), lobes(currents_na)
        longest = max(map(len, own), default=1)
        full = [len(lobe) for lobe in own if max(map(abs, lobe)) > peak_na * (1 - SLACK)] or [1]
        live = [k for k, each in enumerate(currents_na) if each] or [0]
        ramp = max(limits["min_ramp_ms"] * 1000 / step_us, 1e-9)
        step_na = min(abs(currents_na[k]) for k in live)  # a converter's steps can outrun a weak ramp
        failed = {
            "electrodes": electrode not in limits["electrodes"],
            "max_current_ua": peak_na > limits["max_current_ua"] * 1000,
            "max_current_density_ua_cm2": peak_na > density * limits["area_cm2"] * 1000,
            "max_offset_ua": abs(sum(currents_na)) / len(currents_na)
            > limits["max_offset_ua"] * 1000 + peak_na * SLACK / 100 + 1,
            # Half a cycle is known to within a sample at each end.
            "max_frequency_hz": (max(full) + 2) * step_us * 2 * limits["max_frequency_hz"] < 10**6,
            "min_frequency_hz": (longest - 1) * step_us * 2 * limits["min_frequency_hz"] > 10**6,
            "min_ramp_ms": any(
                abs(currents_na[k])
                > peak_na * (1 + SLACK) * min(k + 1, live[-1] + 3 - k) / ramp
                + 2 * min(step_na, peak_na / 10)
                + 1
                for k in live
            ),
            "max_train_ms": len(currents_na) * step_us > limits["max_train_ms"] * 1000,
        }
        yield from (rule for rule, broken in failed.items() if broken)
    for pad in limits["returns"]:
        joined = [each for electrode, each in sampled.currents_na.items() if electrode in pad["electrodes"]]
        most_na = max((abs(sum(now)) for now in zip(*joined, strict=True)), default=0)
        if most_na > min(pad["max_current_ua"], density * pad["area_cm2"]) * 1000 + len(joined):
            yield "the current in a return"
