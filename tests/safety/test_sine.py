"""The gate's checks of sine waves and of pairs."""

import math
import tomllib

import msgspec
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from stimloop.firmware_bridge.stimulus import Channel, Outcome, Sine, SineChannel, Train
from stimloop.hil.devices.emulator import CAPABILITIES
from stimloop.hil.virtual.rig import SUBJECT
from stimloop.safety import records
from stimloop.safety.checks import Violation, check_train, strength
from stimloop.safety.climb import climb_start, climb_step
from stimloop.safety.device_checks import check_device, check_offset
from stimloop.safety.limits import Montage
from stimloop.safety.rig import Rig
from stimloop.safety.subject import Subject, Wait, check_doses
from stimloop.service import settings

MS, S = 10**6, 10**9
replace = msgspec.structs.replace


def sine(current_ua=500, frequency_hz=16, duration_ms=5000, ramp_ms=250):
    channels = SineChannel(1, current_ua * 1000), SineChannel(2, current_ua * 1000, 180_000)
    return Sine(channels, round(frequency_hz * 1000), duration_ms * 1000, round(ramp_ms * 1000))


@pytest.fixture
def rig_text(examples):
    return (examples / "tacs/rig.toml").read_text()


@pytest.fixture
def rig(rig):
    rig.measure({1: 5, 2: 5})
    return rig


@pytest.fixture
def montage(rig_text):
    return lambda **given: msgspec.convert(tomllib.loads(rig_text)["montages"]["F4-P4"] | given, Montage)


def pad(**given):
    return [{"electrodes": [1, 2], "area_cm2": 39.4, "max_current_ua": 1000} | given]


@pytest.mark.parametrize(
    ("at_limit", "past", "expected"),
    [
        (
            {"area_cm2": 12.5},
            {"area_cm2": 12.499},
            Violation("max_current_density_ua_cm2", 500, 499.96, "µA"),
        ),
        ({}, {"returns": pad(max_current_ua=999)}, Violation("returns.max_current_ua", 1000, 999, "µA")),
        (
            {"returns": pad(area_cm2=25)},
            {"returns": pad(area_cm2=24)},
            Violation("max_current_density_ua_cm2 in a return", 1000, 960, "µA"),
        ),
        ({"min_ramp_ms": 250}, {"min_ramp_ms": 250.001}, Violation("min_ramp_ms", 250, 250.001, "ms")),
        (
            {"min_frequency_hz": 16},
            {"min_frequency_hz": 16.001},
            Violation("min_frequency_hz", 16, 16.001, "Hz"),
        ),
        (
            {"max_frequency_hz": 16},
            {"max_frequency_hz": 15.999},
            Violation("max_frequency_hz", 16, 15.999, "Hz"),
        ),
        ({}, {"max_train_ms": 4999}, Violation("max_train_ms", 5000, 4999, "ms")),
    ],
)
def test_each_limit_of_a_montage_is_inclusive_and_exact(montage, at_limit, past, expected):
    assert list(check_train(sine(), montage(**at_limit))) == []
    assert list(check_train(sine(), montage(**past))) == [expected]


def test_a_peak_to_peak_value_taken_for_a_peak_is_refused(montage):
    assert Violation("max_current_ua", 1000, 500, "µA", 1) in check_train(sine(1000), montage())


def test_separate_returns_each_carry_their_own(montage):
    returns = [*pad(electrodes=[1], max_current_ua=500), *pad(electrodes=[2], max_current_ua=500)]
    assert list(check_train(sine(), montage(returns=returns))) == []
    assert list(check_train(replace(sine(), channels=sine().channels[:1]), montage(returns=returns))) == []


def test_zero_hertz_is_never_direct_current(montage):
    rule = montage(min_frequency_hz=0)
    assert list(check_train(sine(frequency_hz=0), rule)) == [Violation("ramps_fit_block", 250, 0, "ms")]
    assert list(check_train(replace(sine(frequency_hz=0), channels=()), montage())) == []


def test_a_whole_cycle_must_fit_between_the_ramps(montage):
    assert list(check_train(sine(500, 1, 5000, 2000), montage())) == []
    assert list(check_train(sine(500, 1, 5000, 2000.001), montage())) == [
        Violation("ramps_fit_block", 2000.001, 1000, "ms")
    ]
    assert strength(sine(500, 1, 100, 3000)).train_fc == 0
    slowest = sine(500, 0.001, 3_000_000, 1_000_000)
    assert "ramps_fit_block" not in {each.rule for each in check_train(slowest, montage())}


def test_pulses_need_a_map_and_sines_a_montage(montage, limits):
    pulses = Train((Channel(1, 1000, 1000),), 100, 0, 100, 10_000, 2)
    for train, rule in ((pulses, montage()), (sine(), limits())):
        assert list(check_train(train, rule)) == [
            Violation("pulses_need_a_map_and_sines_a_montage", 1, 0, "")
        ]


def test_what_a_device_cannot_play_or_would_add(montage, limits):
    assert list(check_device(sine(), replace(CAPABILITIES, max_sine_hz=16))) == []
    for change, rule in (
        ({"max_sine_hz": 15}, "device_max_sine_hz"),
        ({"time_step_us": 20_000}, "device_time_step"),
        ({"current_step_na": 3000}, "device_current_step"),
    ):
        assert {each.rule for each in check_device(sine(), replace(CAPABILITIES, **change))} == {rule}
    silent = Sine((), 0, 1000, 100)
    assert list(check_device(silent, replace(CAPABILITIES, max_sine_hz=0))) != []
    assert list(check_offset(replace(CAPABILITIES, offset_na=10_000), montage())) == []
    offset = replace(CAPABILITIES, offset_na=10_001)
    assert list(check_offset(offset, montage())) == [Violation("max_offset_ua", 10.001, 10, "µA")]
    assert list(check_offset(offset, limits())) == []


@given(st.integers(1000, 100_000), st.integers(0, 359_999), st.integers(1, 400), st.integers(500, 2500))
def test_a_block_leaves_no_charge_and_carries_what_the_gate_counts(millihz, lag, ramp_ms, duration_ms):
    block = Sine((SineChannel(1, 500_000, lag),), millihz, duration_ms * 1000, ramp_ms * 1000)
    assume((block.pulse_count - 1) * 10**9 >= block.ramp_us * millihz)
    samples_na = block.samples_na(block.channels[0], 100)
    one_way_fc = sum(each for each in samples_na if each > 0) * 100
    assert abs(sum(samples_na)) * 100 < 1e-4 * one_way_fc
    assert one_way_fc == pytest.approx(strength(block).train_fc, rel=1e-3)
    assert max(map(abs, samples_na)) == pytest.approx(500_000, rel=1e-3)
    assert max(abs(samples_na[0]), abs(samples_na[-1])) <= 500_000 * 100 / block.ramp_us
    assert strength(block).phase_fc >= 500_000 * 1e9 / millihz / math.pi


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("max_offset_ua = 10\n", "", "max_offset_ua is missing"),
        ("step_current_ua = 250\n", "", "step_current_ua is missing"),
        ("{ electrodes = [2], area", "{ electrodes = [1], area", "exactly one of the returns"),
        ("max_current_ua = 500  #", "max_current_ma = 0.5  #", "1 mA peak-to-peak is 500"),
        ("max_current_ua = 500  #", "max_current_ua_pp = 1000  #", "1 mA peak-to-peak is 500"),
    ],
)
def test_a_montage_that_lacks_a_limit_is_refused(rig_text, old, new, words):
    with pytest.raises(ValueError, match=words):
        settings.parse(rig_text.replace(old, new), Rig, "rig")


def test_a_rig_needs_a_map_or_a_montage(rig_text):
    with pytest.raises(ValueError, match="one or more"):
        settings.parse(rig_text.partition("[montages")[0], Rig, "rig")


def test_time_per_day_counts_every_sine_with_current(montage):
    subject, rule = Subject(records.Enrolled("s", "id", False)), montage(max_on_per_day_s=14)
    for id, train in enumerate(
        [sine(), replace(sine(), channels=()), Train((Channel(1, 1, 1),), 1, 0, 1, 1000, 1)]
    ):
        subject.apply(records.Intent(str(id), "other", train, 0, 0, 0))
        subject.apply(records.Settled(Outcome.CUT_SHORT, 10 * S))
    assert subject.on_today_us(86_409 * S) == 5_000_000
    assert subject.on_today_us(86_410 * S) == 0
    assert list(subject.waits([sine()], rule, 20 * S)) == []
    assert list(subject.waits([sine(), sine()], rule, 20 * S)) == [
        Wait(86_390 * S, Violation("max_on_per_day_s", 15, 14, "s"))
    ]
    assert list(check_doses([sine()] * 3, rule)) == [Violation("max_on_per_day_s", 15, 14, "s")]


def give(rig, id, train, **more):
    rig.world.skip(2 * S)
    rig.own("deliver", id=id, train=train, **more)
    while rig.outcome(id) is None:
        rig.run(100 * MS)
        rig.own("heartbeat")


def rules(rig, train, **more):
    return {each["rule"] for each in rig.own("check", train=train, **more)["violations"]}


def test_the_current_climbs_even_where_the_charge_would_not(rig):
    rig.claim()
    assert rules(rig, sine(126, 100, 1000)) == {"climb_current_ua"}
    give(rig, "a", sine(125, 100, 1000))
    rig.world.skip(2 * S)
    assert (rules(rig, sine(375, 100, 1000)), rules(rig, sine(376, 100, 1000))) == (
        set(),
        {"climb_current_ua", "electrode_climb_current_ua"},
    )
    assert rig.call("status")["on_today_s"] == [1, 3600]


def test_a_pair_must_end_within_the_arming(rig):
    rig.claim()
    rig.world.skip(3590 * S)
    assert rules(rig, sine(100)) == set()
    assert rules(rig, sine(100), then=sine(100), gap_ns=S) == {"max_armed_s"}


def test_an_adverse_event_after_a_pair_blames_both_blocks(rig):
    rig.claim()
    give(rig, "a", sine(50, 16, 1000))
    give(rig, "b", sine(100, 16, 1000))
    give(rig, "c", sine(125, 32, 1000), paired_with="b")
    phase_fc, _, _, current_na, _, _ = rig.call("adverse", subject=SUBJECT)
    assert (phase_fc, current_na) == (strength(sine(125, 32)).phase_fc * 8 // 10, 80_000)


def test_another_montage_needs_its_own_impedances(rig):
    rig.claim()
    for map, measured, expected in (
        ("O1-O2", {}, set()),
        ("F4-P4", {1: 5}, {"impedance_unmeasured"}),
        ("O1-O2", {1: 5, 2: 5}, set()),
    ):
        rig.call("stop")
        rig.measure(measured)
        rig.map = map
        rig.claim()
        assert rules(rig, sine(100)) == expected


def test_a_map_allows_no_sine_at_the_start_or_by_a_step(limits):
    assert (climb_start(limits()).sine_na, climb_step(limits()).sine_na) == (0, 0)


def test_a_montage_allows_no_pulse_and_a_sine_is_none(montage):
    assert (climb_step(montage())[4:], strength(sine()).pulse_na) == ((0, 0), 0)


def test_the_strength_of_a_sine_is_its_strongest_channel():
    uneven = replace(sine(), channels=(SineChannel(1, 1000), SineChannel(2, 3000)))
    assert (strength(uneven).sine_na, strength(replace(uneven, channels=())).sine_na) == (3000, 0)
