"""The gate's published limits, turned into an envelope within which the sampler proposes only what will pass.

This repeats the gate's arithmetic on purpose. A slip here costs a refusal, never an unsafe stimulus.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from decimal import Decimal

from msgspec.structs import replace

from stimloop.daemon.study.stimulus.base import Trains
from stimloop.firmware_bridge.device import Capabilities
from stimloop.models.problem import Envelope, Limit, Proviso
from stimloop.models.space.region import NothingAllowed, Region
from stimloop.safety.checks import Strength
from stimloop.safety.harm import barred_from
from stimloop.safety.limits import Limits
from stimloop.safety.records import SideEffect
from stimloop.safety.views import Allowance, Standing

CURRENT, WIDTH, FREQUENCY = "current_ua", "pulse_width_us", "frequency_hz"
COUNT, DURATION = "pulse_count", "train_duration_ms"
CLIMB = "the climb's limit"


class Constraints(ABC):
    """Charges here are in µA × µs, which is pC."""

    def __init__(self, trains: Trains) -> None:
        self.trains, self._searched = trains, trains.space.axes
        self._blocks = trains.space.problem.response.stimuli  # that must fit a dose window together
        self._regions: deque[tuple[Envelope, Region]] = deque(maxlen=2)

    @abstractmethod
    def of_rig(self, limits: Limits, device: Capabilities | None) -> Envelope:
        """What holds for as long as the rig file does."""

    @abstractmethod
    def of_strength(self, most: Strength, rule: str, rig: Envelope) -> Envelope: ...

    @abstractmethod
    def of_climb(self, allowance: Allowance, rig: Envelope) -> Envelope:
        """On the whole map, and on each electrode."""

    @abstractmethod
    def _any_within(self, most: Strength, electrodes: list[int], name: str) -> tuple[Limit, ...]:
        """Limits of which any one keeps the charge on those electrodes within what a side effect left."""

    def of_harm(self, standing: Standing, rig: Envelope) -> Envelope:
        envelope = Envelope(provisos=tuple(filter(None, map(self._avoiding, standing.barred))))
        if standing.ceiling:
            envelope &= self.of_strength(standing.ceiling, "the adverse-event ceiling", rig)
        return envelope

    def without(self, electrodes: tuple[int, ...]) -> Envelope:
        trains = self.trains
        if trains.electrodes or "electrode" in self._searched:
            return Envelope(excluded={CURRENT if trains.electrodes else "electrode": electrodes})
        if lost := set(trains.driven) & set(electrodes):
            raise NothingAllowed(f"electrode {min(lost)} is excluded, or has no good, recent impedance")
        return Envelope()

    def region(self, envelope: Envelope) -> Region:
        """Refuses an envelope that leaves no current to give."""
        for known, region in self._regions:  # so that none is built while a subject waits
            if known == envelope:
                return region
        region = Region(self.trains.space, envelope)
        if CURRENT in self._searched and not region.top[self._searched[CURRENT].columns].any():
            axis = self._searched[CURRENT]
            open_levels = Region(region.space, replace(envelope, limits=(), avoided=())).levels
            cause = "has no current, on any usable electrode"
            for j in (j for j in axis.columns if open_levels[j][-1]):
                weakest = region.floor.copy()
                weakest[j] = open_levels[j][open_levels[j] > 0][0]
                barring = [
                    each.bounds[0] for each in region.choices if each.bounds and each.broken(weakest[None])
                ]
                cause = next(
                    (f"breaks {bound.limit}" for bound in region.broken_by(weakest) + barring), cause
                )
            raise NothingAllowed(f"even the weakest stimulus {cause}")
        self._regions.append((envelope, region))
        return region

    def _avoiding(self, side_effect: SideEffect) -> Proviso | None:
        if not (there := [each for each in self.trains.driven if each in side_effect.electrodes]):
            return None
        name = f"the bar that {side_effect.name} = {side_effect.value:g} set"
        limits = self._any_within(barred_from(side_effect), there, name)
        return (
            Proviso(limits, "electrode", tuple(there)) if "electrode" in self._searched else Proviso(limits)
        )

    def _require_electrodes(self, limits: Limits, device: Capabilities | None) -> None:
        reachable = range(device.first_electrode, device.last_electrode + 1) if device else limits.electrodes
        trains = self.trains
        if device and (count := len(trains.electrodes or trains.stimulus.electrodes)) > device.max_channels:
            raise NothingAllowed(f"this device drives {device.max_channels} electrodes together, not {count}")
        for each in trains.driven:
            if each not in limits.electrodes or each not in reachable:
                raise NothingAllowed(
                    f"electrode {each} is not in the rig's map or montage, or not on its device"
                )

    def _require_on_steps(self, steps: dict[str, float], others: dict[str, float]) -> None:
        fixed = self.trains.fixed | others
        for name, step in steps.items():
            if name in fixed and Decimal(str(fixed[name])) % Decimal(str(step)):
                raise NothingAllowed(
                    f"{name} = {fixed[name]:g} is not a multiple of {step:g}, as the device needs"
                )

    def _limit(self, name: str, most: float, *factors: str) -> Limit:
        """A product of stimulus values, with those that are not searched moved to the other side."""
        if COUNT in factors and not self.trains.counted:
            factors, most = (*(each for each in factors if each != COUNT), DURATION, FREQUENCY), most * 1000
        most /= math.prod(self.trains.fixed[each] for each in factors if each not in self._searched)
        return Limit(most, product=tuple(each for each in factors if each in self._searched), name=name)

    def _total(self, name: str, most: float, *factors: str, over: tuple[str, ...] = ()) -> Limit:
        """The same, times the summed current."""
        if not self.trains.electrodes:
            return self._limit(name, most, CURRENT, *factors)
        limit = self._limit(name, most, *factors)
        return Limit(limit.max, over or (CURRENT,), limit.product, name=name)
