"""An electrode map's limits, turned into an envelope for a study of pulse trains."""

import math
from collections.abc import Iterator
from decimal import Decimal

from msgspec.structs import replace

from stimloop.daemon.study.constraints.base import (
    CLIMB,
    COUNT,
    CURRENT,
    DURATION,
    FREQUENCY,
    WIDTH,
    Constraints,
)
from stimloop.daemon.study.stimulus.pulse import PulseTrains
from stimloop.firmware_bridge.device import Capabilities
from stimloop.models.problem import Envelope, Limit, Proviso
from stimloop.models.space.region import NothingAllowed
from stimloop.safety.checks import OnElectrode, Strength
from stimloop.safety.constants import UNBOUNDED
from stimloop.safety.limits import Limits, Map
from stimloop.safety.views import Allowance


class PulseConstraints(Constraints):
    trains: PulseTrains

    def of_rig(self, limits: Limits, device: Capabilities | None) -> Envelope:
        if not isinstance(limits, Map):
            raise NothingAllowed("pulses need one of the rig's [maps.NAME], not a montage")
        self._require_electrodes(limits, device)
        self._require_playable(device)
        ranges: dict[str, tuple[float, float]] = {}
        for key, rule, lowest in (
            (WIDTH, "min_phase_us", float(limits.min_phase_us)),
            (WIDTH, "the device", device.min_phase_us if device else 0),
            (
                FREQUENCY,
                "max_train_ms or max_unbalanced_ms",
                self._on_clock(self._lowest_frequency_hz(limits)),
            ),
            (FREQUENCY, "the device", device.min_frequency_millihz / 1000 if device else 0),
        ):
            if key in self._searched:
                ranges[key] = (max(lowest, ranges.get(key, (0,))[0]), self.trains.span(key)[1])
            elif self.trains.fixed[key] < lowest:
                raise NothingAllowed(
                    f"{key} = {self.trains.fixed[key]:g} is below the {lowest:g} that {rule} needs"
                )
        lowest_hz = ranges.get(FREQUENCY, (0, 0))[0]
        rules = [
            *self._charges(limits),
            *self._timing(limits, lowest_hz, device.min_idle_us if device else 0),
        ]
        if device:
            rules += [
                self._limit("the device's largest current", device.max_current_na / 1000, CURRENT),
                self._limit("the device's widest phase", device.max_phase_us, WIDTH),
                self._limit(f"the device's {device.max_pulse_count} pulses", device.max_pulse_count, COUNT),
                self._lasting("the device's longest train", device.max_duration_us / 1000, lowest_hz),
            ]
        return Envelope(tuple(rules), ranges, self._steps(device))

    def of_strength(self, most: Strength, rule: str, rig: Envelope) -> Envelope:
        phase_pc, total_pc, train_pc = (value_fc / 1000 for value_fc in most[:3])
        rules = [
            self._limit(f"{rule} of {phase_pc / 1000:g} nC a phase", phase_pc, CURRENT, WIDTH),
            self._total(f"{rule} of {total_pc / 1000:g} nC in total", total_pc, WIDTH),
            self._total(f"{rule} of {train_pc / 1000:g} nC a train", train_pc, WIDTH, COUNT),
        ]
        if most.pulse_na != UNBOUNDED:
            rules.append(self._limit(f"{rule} of {most.pulse_na / 1000:g} µA", most.pulse_na / 1000, CURRENT))
        if most.second_fc != UNBOUNDED:
            name = f"{rule} of {most.second_fc / 1e6:g} nC a second"
            rules.append(self._total(name, most.second_fc / 1000, WIDTH, FREQUENCY))
        return Envelope(tuple(rules))

    def of_climb(self, allowance: Allowance, rig: Envelope) -> Envelope:
        limits, provisos, driven = list[Limit](), list[Proviso](), set(self.trains.driven)
        for reach in allowance.reach:
            electrodes = tuple(each for each in reach.electrodes if each in driven)
            for limit in self._on_electrode(reach.most, allowance.climb) if electrodes else ():
                if self.trains.electrodes:
                    others = limit.product[1:]
                    limits += [replace(limit, product=(f"{CURRENT}_{each}", *others)) for each in electrodes]
                elif "electrode" in self._searched:
                    provisos.append(Proviso((limit,), "electrode", electrodes))
                else:
                    limits.append(limit)
        return self.of_strength(allowance.climb, CLIMB, rig) & Envelope(
            tuple(limits), provisos=tuple(provisos)
        )

    def _on_electrode(self, most: OnElectrode, on_map: Strength) -> list[Limit]:
        """Only those that can bind, since an array multiplies them by its electrodes."""
        tightest: dict[tuple[str, ...], Limit] = {}
        for value, for_all, factors in (
            (most.peak_na, on_map.pulse_na, (CURRENT,)),
            (most.phase_fc, on_map.phase_fc, (CURRENT, WIDTH)),
            (most.train_fc, on_map.train_fc, (CURRENT, WIDTH, COUNT)),
        ):
            limit = self._limit(f"{CLIMB} on an electrode", value / 1000, *factors)
            highest = math.prod(self.trains.span(each)[1] for each in limit.product)
            if value < for_all and limit.max < min(highest, tightest.get(limit.product, Limit(math.inf)).max):
                tightest[limit.product] = limit
        return list(tightest.values())

    def _any_within(self, most: Strength, electrodes: list[int], name: str) -> tuple[Limit, ...]:
        over = tuple(f"{CURRENT}_{each}" for each in electrodes)
        return (
            self._total(name, most.total_fc / 1000, WIDTH, over=over),
            self._total(name, most.train_fc / 1000, WIDTH, COUNT, over=over),
            self._total(name, most.second_fc / 1000, WIDTH, FREQUENCY, over=over),
        )

    @property
    def _phases(self) -> int:
        """In one period."""
        return 1 if self.trains.alternating else 2

    def _charges(self, limits: Map) -> Iterator[Limit]:
        def rule(key: str, scale: float = 1) -> tuple[str, float]:
            return f"{key} = {getattr(limits, key)}", float(getattr(limits, key)) * scale

        area_cm2 = float(limits.area_um2) / 1e8
        yield self._limit(*rule("max_current_ua"), CURRENT)
        yield self._limit(*rule("max_phase_charge_nc", 1e3), CURRENT, WIDTH)
        yield self._limit(*rule("max_charge_density_uc_cm2", area_cm2 * 1e6), CURRENT, WIDTH)
        if (k := limits.max_shannon_k) is not None:
            yield self._limit(f"max_shannon_k = {k:g}", math.sqrt(area_cm2 * 10**k) * 1e6, CURRENT, WIDTH)
        yield self._total(*rule("max_total_current_ua"))
        yield self._total(*rule("max_total_charge_nc", 1e3), WIDTH)
        for together in self._simultaneous():
            yield self._total(*rule("max_instant_current_ua"), over=together)
            yield self._total(*rule("max_instant_charge_nc", 1e3), WIDTH, over=together)
        for window in limits.dose:  # one trial alone must fit; the loop waits for the rest
            each_uc, total_uc, within = (
                window.max_electrode_uc,
                window.max_total_uc,
                f"in {window.window_s} s",
            )
            yield self._limit(
                f"max_electrode_uc = {each_uc} {within}",
                float(each_uc) * 1e6 / self._blocks,
                CURRENT,
                WIDTH,
                COUNT,
            )
            yield self._total(
                f"max_total_uc = {total_uc} {within}", float(total_uc) * 1e6 / self._blocks, WIDTH, COUNT
            )

    def _timing(self, limits: Map, lowest_hz: float, idle_us: int) -> Iterator[Limit]:
        trains, gap_us = self.trains, self.trains.stimulus.gap_us
        yield self._limit(f"max_phase_us = {limits.max_phase_us}", float(limits.max_phase_us), WIDTH)
        yield self._limit(
            f"max_frequency_hz = {limits.max_frequency_hz}", float(limits.max_frequency_hz), FREQUENCY
        )
        yield Limit(float(gap_us <= limits.max_gap_us), name=f"max_gap_us = {limits.max_gap_us}")
        longest_ms = int(limits.max_train_ms * 1000) / 1000
        yield self._lasting(f"max_train_ms = {limits.max_train_ms}", longest_ms, lowest_hz)
        # (last delay + gap + phases × width) × frequency ≤ 1 s
        name = "the rule that every pulse ends within its period"
        spare_us = (self.trains.last_delay_us + gap_us + idle_us) / self._phases
        if WIDTH in self._searched:
            limit = self._limit(name, 1e6 / self._phases, FREQUENCY)
            yield Limit(limit.max, (WIDTH,), limit.product, spare_us, name)
        else:
            yield self._limit(name, 1e6 / self._phases / (spare_us + trains.fixed[WIDTH]), FREQUENCY)

    def _lasting(self, name: str, longest_ms: float, lowest_hz: float) -> Limit:
        if self.trains.counted:  # with both searched, the count must fit at the lowest frequency
            slowest_hz = max(lowest_hz, self.trains.span(FREQUENCY)[0])
            if device := self.trains.ticked:
                slowest_hz = device.tick_hz / device.period_ticks(max(1, round(slowest_hz * 1000)))
            return self._limit(name, longest_ms / 1000 * slowest_hz, COUNT)
        return self._limit(name, longest_ms, DURATION)

    def _on_clock(self, least_hz: float) -> float:
        """The lowest frequency whose period, in whole ticks, is short enough for that."""
        if not (least_hz and (device := self.trains.ticked)):
            return least_hz
        return -(-device.tick_hz * 1000 // max(1, int(device.tick_hz / least_hz + 1e-9))) / 1000

    def _require_playable(self, device: Capabilities | None) -> None:
        if device is None:
            return
        gap_us, delay_us = self.trains.stimulus.gap_us, self.trains.last_delay_us
        for what, cannot in {
            "pulses": not device.max_pulse_count,
            "alternating pulses": self.trains.alternating and not device.alternates,
            f"gap_us = {gap_us}": gap_us and not device.min_phase_us <= gap_us <= device.max_phase_us,
            f"a slot {delay_us} µs into the period": delay_us > device.max_delay_us,
        }.items():
            if cannot:
                raise NothingAllowed(f"this device cannot play {what}")

    def _lowest_frequency_hz(self, limits: Map) -> float:
        """Slower trains would last too long, or leave a phase unbalanced too long."""
        count = Decimal(str(self.trains.span(COUNT)[0])) if self.trains.counted else 0
        needs = [(count, limits.max_train_ms)]
        if self.trains.alternating:
            if not limits.max_unbalanced_ms:
                raise NothingAllowed("alternating pulses need max_unbalanced_ms in the rig file")
            needs = [(max(count, 2) if count else 0, limits.max_train_ms), (1, limits.max_unbalanced_ms)]
        return max(
            float(periods * Decimal(10**6) / max(int(most_ms * 1000), 1)) for periods, most_ms in needs
        )

    def _simultaneous(self) -> list[tuple[str, ...]]:
        """The sets of currents whose pulses can overlap, at the widest pulse."""
        trains = self.trains
        pulse_us = self._phases * trains.span(WIDTH)[1] + trains.stimulus.gap_us
        delays = {f"{CURRENT}_{each}": trains.delay_us(place) for place, each in enumerate(trains.electrodes)}
        starts_us = sorted(set(delays.values()))
        return [tuple(name for name in delays if 0 <= at - delays[name] < pulse_us) for at in starts_us] or [
            ()
        ]

    def _steps(self, device: Capabilities | None) -> dict[str, float]:
        step_us, stimulus = device.time_step_us if device else 1, self.trains.stimulus
        steps = {
            CURRENT: (device.current_step_na if device else 1) / 1000,
            WIDTH: step_us,
            FREQUENCY: 0.001,
            COUNT: 1 + self.trains.alternating,
        }
        times_us: dict[str, float] = {"gap_us": stimulus.gap_us, "slot_us": stimulus.slot_us}
        self._require_on_steps(steps | dict.fromkeys(times_us, step_us), times_us)
        return steps
