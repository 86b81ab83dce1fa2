"""What every driver must do, as pytest tests that go through a real gate to the dummy load.

Subclass `DriverContract` under a name that begins with Test. docs/reference/devices.md shows how.
"""

import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from msgspec.structs import replace

from stimloop.firmware_bridge.stimulus import Outcome, Sine, Stimulus, Train
from stimloop.hil.devices import strobe
from stimloop.hil.output import Off, On
from stimloop.hil.rig.trial_rig import TrialRig, until
from stimloop.hil.waveform import render
from stimloop.safety.dummy_load import NOBODY_CONNECTED
from stimloop.service.clock import Clock
from stimloop.service.errors import Refusal

LONG_S = 2.0
LATE_S = 1.5  # allowed on top of a declared time, for a busy machine
SWEPT_S = 0.6  # the length of a stimulus that is stopped at each of its ticks
FINE_US, SINE_STEPS = 25, 10  # between those stops, where a tick is shorter; and the stops in a sine's cycle


def confirm_dummy_load(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        pytest.exit("one device takes one test at a time; add -n 0", returncode=1)
    capture = config.pluginmanager.getplugin("capturemanager")
    assert capture is not None
    capture.suspend_global_capture(in_=True)
    try:
        typed = input(
            f'\nThese tests stimulate. If only a dummy load is attached, type "{NOBODY_CONNECTED}": '
        )
    except EOFError:
        typed = ""
    finally:
        capture.resume_global_capture()
    if typed.strip() != NOBODY_CONNECTED:
        pytest.exit("not confirmed, so nothing was sent", returncode=1)


def assert_emitted(on: On, train: Stimulus, step_us: int) -> None:
    """Currents are those checked, or under 3% less; times are within the device's step."""
    expected = render(train)
    if isinstance(train, Sine):
        sampled = on.waveform.sampled
        assert sampled is not None
        assert set(sampled.currents_na) == {channel.electrode for channel in train.channels}
        for channel in train.channels:
            wanted_na = train.samples_na(channel, sampled.step_us)
            assert sampled.currents_na[channel.electrode][: len(wanted_na)] == pytest.approx(
                wanted_na, abs=0.03 * channel.peak_na + 20_000
            )
            assert max(map(abs, sampled.currents_na[channel.electrode])) <= channel.peak_na
        return
    assert on.waveform.periods_us == pytest.approx(expected.periods_us, rel=1e-3, abs=step_us)
    for seen, wanted in (
        (on.waveform.phases, expected.phases),
        (on.waveform.odd_phases, expected.odd_phases),
    ):
        for phase, asked in zip(sorted(seen or []), sorted(wanted or []), strict=True):
            assert phase[:3] == pytest.approx(asked[:3], abs=2)
            assert 0.97 <= phase.current_na / asked.current_na <= 1


def longest(rig: TrialRig) -> Stimulus:
    return rig.train(min(LONG_S, rig.device.max_duration_us / 1e6), 20)


def played_ns(edges: list[On | Off]) -> int:
    return edges[-1].at_ns - edges[0].at_ns


def sweep(rig: TrialRig) -> tuple[Stimulus, int, list[int]]:
    """A quick stimulus, its period in µs, and how far into a period each stop is to land, in ns."""
    train, device = rig.train(SWEPT_S, 20), rig.device
    if isinstance(train, Sine):
        cycle_us = 10**9 // train.frequency_millihz
        return train, cycle_us, [(2 * k + 1) * cycle_us * 500 // SINE_STEPS for k in range(SINE_STEPS)]
    millihz = device.playable_millihz(min(333_334, int(rig.limits.max_frequency_hz * 1000)))
    count = min(int(min(SWEPT_S, device.max_duration_us / 1e6) * millihz / 1000) - 1, device.max_pulse_count)
    gap_us = min(train.cathodic_us, int(rig.max_gap_us))
    train = replace(train, frequency_millihz=millihz, pulse_count=count, gap_us=gap_us)
    tick_ns = 10**9 // device.tick_hz if device.tick_hz else 1000 * device.time_step_us
    step_ns = max(tick_ns, 1000 * FINE_US)
    # In the middle of each tick, from the first phase's first to the one after the pulse.
    return train, train.shortest_period_us, [*range(step_ns // 2, 1000 * train.pulse_us + step_ns, step_ns)]


def stop_in_mid_train(rig: TrialRig, train: Stimulus) -> bool:
    """Returns whether the stop was asked in time, which on a busy machine it may not be."""
    clock, before = Clock(), len(rig.trains())
    rig.claim()
    rig.deliver(str(clock.live_ns()), train)
    on: On = rig.hold(lambda: rig.trains()[before:])[0]
    if isinstance(train, Sine):
        rig.hold(lambda: clock.live_ns() > on.at_ns + 1000 * train.ramp_us)
    asked_ns = clock.live_ns()
    rig.gate("stop")
    until(lambda: not rig.live() and isinstance(rig.edges()[-1], Off), LATE_S)
    return asked_ns < on.at_ns + 1000 * train.duration_us * 0.8


class DriverContract:
    emulator: str | None = None  # a name in `stimloop.hil.devices`, or a module like those; None for hardware
    rig_file: Path = Path(__file__).with_name("contract_rig.toml")  # hardware needs its own
    map = "pulses"  # or a montage's name

    @pytest.fixture(scope="class")
    @classmethod
    def confirmed(cls, pytestconfig: pytest.Config) -> None:
        if not cls.emulator:
            confirm_dummy_load(pytestconfig)

    @pytest.fixture
    def cold(self, confirmed: None) -> Iterator[TrialRig]:
        with (
            tempfile.TemporaryDirectory(prefix="stimloop-") as folder,
            TrialRig(Path(folder), self.rig_file, self.emulator, self.map) as rig,
        ):
            yield rig

    @pytest.fixture
    def rig(self, cold: TrialRig) -> Iterator[TrialRig]:
        cold.bring_up()
        cold.claim()
        yield cold
        cold.end("gate")
        assert cold.breaches() == []

    @pytest.fixture
    def emulated(self) -> None:
        if not self.emulator:
            pytest.skip("needs an emulator, to inject the fault or to see the output")

    def test_connecting_makes_the_device_safe(self, emulated: None, cold: TrialRig) -> None:
        cold.start_emulator("--unsafe")
        assert cold.live()
        cold.start("gate")
        until(lambda: not cold.live(), LATE_S)
        assert not cold.gate("status")["armed"]

    def test_each_stimulus_comes_out_once_as_checked_and_leaves_nothing_armed(self, rig: TrialRig) -> None:
        trains = [rig.train(0.4, steps) for steps in (20, 10)]
        if isinstance(last := trains[-1], Train):
            trains.append(
                replace(last, cathodic_first=False, gap_us=min(last.cathodic_us, int(rig.max_gap_us)))
            )
        for id, train in enumerate(trains):
            assert rig.play(str(id), train) == Outcome.DELIVERED
        rig.hold(lambda: not rig.live())
        for on, train in zip(rig.trains(), trains, strict=True):
            assert_emitted(on, train, rig.device.time_us(1))

    def test_the_largest_current_is_exact_and_more_is_refused(self, emulated: None, rig: TrialRig) -> None:
        most = rig.device.max_current_na // rig.device.current_step_na
        with pytest.raises(Refusal, match="device_max_current"):
            rig.deliver("more", rig.train(0.4, most + 1))
        train = rig.train(0.4, most)
        assert rig.play("most", train) == Outcome.DELIVERED
        (on,) = rig.trains()
        assert_emitted(on, train, rig.device.time_us(1))

    def test_a_sham_takes_its_time_and_emits_nothing(self, rig: TrialRig) -> None:
        began_s, sham = time.monotonic(), replace(rig.train(0.4), channels=())
        assert rig.play("a", sham) == Outcome.DELIVERED
        assert time.monotonic() - began_s > 0.9 * sham.duration_us / 1e6
        assert rig.trains() == []

    def test_a_stop_cuts_a_train_and_none_of_it_comes_later(self, rig: TrialRig) -> None:
        """A device that cannot cut a train safely may let it end, if that is within its declared stop."""
        long, stop_ms = longest(rig), rig.gate("status")["worst_stop_ms"]
        may_end = long.duration_us <= 1000 * stop_ms
        rig.deliver("a", long)
        rig.hold(rig.trains if self.emulator else lambda: rig.gate("status")["playing"])
        rig.gate("stop")
        assert may_end or rig.outcome("a") != Outcome.DELIVERED
        until(lambda: not rig.live(), stop_ms / 1000 + LATE_S)
        stopped = list(rig.edges())
        rig.claim()
        train = rig.train(0.4, 10)
        assert rig.play("b", train) == Outcome.DELIVERED
        if self.emulator:
            rig.hold(lambda: isinstance(rig.edges()[-1], Off))
            again, _ = rig.edges()[len(stopped) :]
            assert isinstance(again, On)
            assert may_end or played_ns(stopped) < 0.9 * long.duration_us * 1000
            assert_emitted(again, train, rig.device.time_us(1))

    def test_a_stop_at_every_tick_of_a_pulse_leaves_no_current_on(
        self, emulated: None, cold: TrialRig
    ) -> None:
        """The monitor also finds a pulse that was cut, or a phase that was held until the stop was done."""
        strobe.aim(cold.folder, 0, 10**6)
        cold.bring_up()
        train, period_us, landings_ns = sweep(cold)
        for into_ns in landings_ns:
            strobe.aim(cold.folder, into_ns, period_us)
            until(lambda: stop_in_mid_train(cold, train))
            assert cold.breaches() == [], f"after a stop {into_ns / 1000:g} µs into a period"

    def test_nothing_begins_after_a_confirmed_stop(self, emulated: None, rig: TrialRig) -> None:
        rig.deliver("a", long := longest(rig))
        rig.gate("stop")
        until(lambda: not rig.live(), LATE_S)
        begun = rig.trains()
        time.sleep(0.5)  # the silence is what is tested, so there is no condition to wait on
        assert (rig.trains(), rig.live()) == (begun, False)
        if begun and played_ns(rig.edges()) < long.duration_us * 1000:
            assert rig.outcome("a") in (Outcome.CUT_SHORT, Outcome.UNKNOWN)
        elif begun:
            assert rig.outcome("a") != Outcome.NOT_DELIVERED

    def test_a_train_ends_by_itself_when_the_gate_dies(self, emulated: None, rig: TrialRig) -> None:
        stays_live = rig.gate("status")["stays_live"]
        rig.deliver("a", rig.train(1, 20))
        rig.hold(rig.trains)
        rig.end("gate", signal.SIGKILL)
        until(lambda: isinstance(rig.edges()[-1], Off) and (stays_live or not rig.live()), 1 + LATE_S)
        assert len(rig.trains()) == 1

    def test_a_pulled_cable_is_never_a_delivery(self, emulated: None, rig: TrialRig) -> None:
        rig.deliver("a", rig.train(1, 20))
        rig.hold(rig.trains)
        rig.processes["emulate"].send_signal(signal.SIGUSR1)
        assert rig.settled("a") == Outcome.UNKNOWN
        assert not rig.gate("status")["armed"]
        with pytest.raises(Refusal, match="cut the power"):
            rig.gate("stop")
        until(lambda: isinstance(rig.edges()[-1], Off), 1 + LATE_S)
        rig.processes["emulate"].send_signal(signal.SIGUSR1)
        until(rig.try_claim, 10)
        assert rig.play("b", rig.train(0.4, 10)) == Outcome.DELIVERED
        assert len(rig.trains()) == 2
