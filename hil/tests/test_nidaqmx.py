"""The NI-DAQmx driver: the contract, the card's traps, and the stand-in's likeness to the real package."""

import enum
import inspect
import sys
from importlib import import_module
from pathlib import Path

import pytest
from msgspec.structs import replace

from stimloop.firmware_bridge.device import DeviceFault
from stimloop.firmware_bridge.drivers.nidaqmx import RESERVED, Daq, Settings
from stimloop.firmware_bridge.stimulus import Outcome, Sine, SineChannel
from stimloop.hil.contract import DriverContract, assert_emitted
from stimloop.hil.devices.nidaqmx.card import Card
from stimloop.hil.devices.nidaqmx.stand_in import nidaqmx as stand_in
from stimloop.service.clock import Clock

MS = 10**6
SETTINGS = Settings(name="Dev1", ma_per_volt=(2, 2), zero_error_mv=2)
BLOCK = Sine((SineChannel(1, 500_000), SineChannel(2, 250_000, 90_000)), 16_000, 1_000_000, 250_000)


class TestNidaqmx(DriverContract):
    emulator, map = "nidaqmx", "sines"


class Desk:
    """The card and the driver in one process. It stands for the link and for the clock."""

    def __init__(self):
        self.edges, self.now_ns = [], 0
        self.card = Card(self.edges.append, self.live_ns)
        self.driver = Daq(SETTINGS, stand_in, self)

    def live_ns(self):
        return self.now_ns

    def call(self, name, *args):
        try:
            return getattr(self.card, name)(*args)
        except ValueError as error:
            raise stand_in.link.error(str(error)) from None

    def wait(self, time_ms):
        self.now_ns += time_ms * MS
        self.card.advance()

    def begin(self, block=BLOCK):
        """And wait for a crest of the sine."""
        self.driver.connect()
        self.edges.clear()
        self.driver.play(block)
        for _ in range(10):
            self.driver.poll()
        self.wait(515)
        assert self.card.volts[1] > 0.2

    def finish(self):
        self.wait(485)
        return self.driver.poll()


@pytest.fixture
def desk(monkeypatch):
    monkeypatch.setattr(stand_in.link, "call", (desk := Desk()).call)
    return desk


@pytest.fixture
def real():
    return pytest.importorskip("nidaqmx")


def test_both_outputs_share_a_task_and_a_block_is_delivered_only_once_it_has_ended(desk):
    desk.begin()
    assert [(task.outputs, task.samples) for task in desk.card.tasks.values()] == [([1, 2], 2000)]
    assert desk.driver.poll() is None
    desk.wait(485)
    assert not desk.card.live  # before the host has done anything
    assert desk.driver.poll() == Outcome.DELIVERED
    assert_emitted(desk.edges[0], BLOCK, 500)
    assert desk.card.tasks == {}


def test_one_stimulator_is_enough(desk):
    desk.driver = Daq(replace(SETTINGS, ma_per_volt=(2,)), stand_in, desk)
    desk.begin(replace(BLOCK, channels=BLOCK.channels[:1]))
    assert desk.finish() == Outcome.DELIVERED


def test_a_crash_leaves_direct_current_until_the_next_connect(desk):
    desk.begin()
    desk.card.clear_tasks_of(lambda _: True)
    desk.wait(60_000)
    assert desk.card.volts[1] > 0.2
    assert desk.driver.fail_safe.stays_live
    Daq(SETTINGS, stand_in, desk).connect()
    assert not desk.card.live


def test_a_crash_leaves_no_current_on_a_card_that_can_idle_at_zero(desk):
    desk.card.has_idle_setting = True
    desk.driver.connect()
    desk.begin()
    desk.card.clear_tasks_of(lambda _: True)
    assert not desk.card.live


def test_an_abort_writes_zero(desk):
    desk.begin()
    assert desk.driver.abort() == Outcome.CUT_SHORT
    assert (desk.card.live, desk.card.tasks) == (False, {})


@pytest.mark.parametrize("polls", range(5))
def test_a_stop_at_any_step_of_loading_starts_nothing(desk, polls):
    desk.driver.play(BLOCK)
    for _ in range(polls):
        desk.driver.poll()
    assert desk.driver.abort() == Outcome.NOT_DELIVERED
    assert (desk.driver.poll(), desk.edges, desk.card.tasks) == (None, [], {})


def test_a_block_that_loads_too_slowly_is_not_started(desk):
    desk.driver.play(BLOCK)
    desk.wait(2001)
    with pytest.raises(DeviceFault, match="not started"):
        [desk.driver.poll() for _ in range(10)]
    assert (desk.driver.abort(), desk.edges) == (Outcome.NOT_DELIVERED, [])


def test_another_programs_continuous_task_plays_on_until_the_driver_connects(desk):
    desk.card.play_for_ever(owner=1)
    desk.wait(60_000)
    assert (len(desk.edges), desk.card.live) == (1, True)
    with pytest.raises(DeviceFault, match="another task"):
        desk.driver.abort()
    desk.driver.connect()
    assert not desk.card.live


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        (lambda card, task: card.power_cycle(), "aborted"),
        (lambda card, task: setattr(task, "samples", 1500), "every sample"),
        (lambda card, task: setattr(task, "step_ns", 10**7), "in time"),
    ],
)
def test_a_block_that_was_not_whole_is_never_a_delivery(desk, mishap, said):
    desk.begin()
    mishap(desk.card, *desk.card.tasks.values())
    desk.wait(1100)
    with pytest.raises(DeviceFault, match=said):
        desk.finish()
    assert (desk.driver.abort(), desk.card.live) == (Outcome.UNKNOWN, False)


@pytest.mark.parametrize(
    ("card", "settings", "said"),
    [
        ({"timebase_ns": 3000}, {}, "rounds 2000 samples a second to 1996"),
        ({"simulated": True}, {}, "simulated"),
        ({}, {"name": "Dev2"}, "no device Dev2"),
        ({}, {"range_v": 2}, "range_v"),
        ({}, {"dac_bits": 18}, "has 16 bits"),
        ({}, {"ma_per_volt": (2, 2, 2)}, "no channel Dev1/ao2"),
    ],
)
def test_a_card_that_is_not_as_declared_is_refused(desk, card, settings, said):
    vars(desk.card).update(card)
    with pytest.raises(DeviceFault, match=said):
        Daq(replace(SETTINGS, **settings), stand_in, desk).connect()
    assert desk.card.tasks == {}


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "nidaqmx.system", None)
    with pytest.raises(DeviceFault, match=r"\.\[nidaqmx\]"):
        SETTINGS.open(Path(), Clock())


def test_the_real_packages_error_for_a_missing_driver_becomes_a_fault(real, monkeypatch):
    def absent(*_):  # so that this reaches no card, on a computer that has one
        raise real.errors.DaqNotFoundError("no installation of NI-DAQmx")

    monkeypatch.setattr(real.utils, "_select_interpreter", absent)
    with pytest.raises(DeviceFault, match="no installation"):
        SETTINGS.open(Path(), Clock()).connect()


@pytest.mark.parametrize(
    ("ours", "module"),
    [
        (stand_in.Task, "nidaqmx"),
        (stand_in.Timing, "nidaqmx.task"),
        (stand_in.OutStream, "nidaqmx.task"),
        (stand_in.AOChannel, "nidaqmx.task.channels"),
        (stand_in.AOChannelCollection, "nidaqmx.task.collections"),
        (stand_in.system.Device, "nidaqmx.system"),
        (stand_in.errors.DaqError, "nidaqmx.errors"),
    ],
)
def test_whatever_the_stand_in_accepts_the_real_package_accepts(real, ours, module):
    theirs = getattr(import_module(module), ours.__name__)
    names = [name for name in vars(ours) if not name.startswith("_")]
    assert names
    if not module.startswith("nidaqmx.task"):  # a task makes its own parts
        names.append("__init__")
    for name in names:
        if isinstance(getattr(ours, name), property):
            assert isinstance(getattr(theirs, name), property), name
            continue
        own, signature = inspect.signature(getattr(ours, name)), inspect.signature(getattr(theirs, name))
        signature.bind(**{key: None for key, each in own.parameters.items() if each.default is each.empty})
        for place, (key, each) in enumerate(own.parameters.items()):
            assert each.kind == each.KEYWORD_ONLY or list(signature.parameters)[place] == key
            default = signature.parameters[key].default
            assert each.default is each.empty or plain(each.default) == plain(default)


def plain(value):
    return (value.name, value.value) if isinstance(value, enum.Enum) else value


def test_the_stand_ins_constants_and_modules_are_the_real_ones(real):
    for ours in stand_in.constants.AcquisitionType, stand_in.constants.AOIdleOutputBehavior:
        assert set(map(plain, ours)) <= set(map(plain, getattr(real.constants, ours.__name__)))
    assert all(hasattr(real, name) for name in stand_in.__all__)
    assert issubclass(real.errors.DaqError, real.errors.Error)
    assert real.error_codes.DAQmxErrors.PAL_RESOURCE_RESERVED == RESERVED
