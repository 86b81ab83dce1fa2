"""The Pulse Pal driver: the contract, and each trap of the firmware, first sprung and then avoided."""

import os
import select
import signal
import struct
import sys
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from stimloop.firmware_bridge.device import DeviceFault
from stimloop.firmware_bridge.drivers import pulse_pal as wire
from stimloop.firmware_bridge.stimulus import Outcome, Sine, SineChannel
from stimloop.hil.contract import DriverContract, assert_emitted
from stimloop.hil.devices import pulse_pal as emulated
from stimloop.hil.devices.stage import Cable
from stimloop.hil.rig.trial_rig import TrialRig
from stimloop.safety.device_checks import check_device
from stimloop.service.clock import Clock

MS = 10**6
SETTINGS = wire.Settings(port="port", ma_per_volt=emulated.MA_PER_VOLT, zero_error_mv=6)
BLOCK = Sine((SineChannel(1, 500_000), SineChannel(2, 250_000, 90_000)), 16_000, 5_000_000, 250_000)


class TestPulsePal(DriverContract):
    emulator, map = "pulse_pal", "sines"


class Desk:
    """The emulator and the driver in one process. It stands for the port and for the clock."""

    def __init__(self):
        self.edges, self.now_ns, self.replies, self.room = [], 0, b"", 4000
        self.box = emulated.Box(self.edges.append)
        self.driver = wire.PulsePal(SETTINGS, Path("port"), self, self)

    def live_ns(self):
        return self.now_ns

    def write_some(self, data):
        self.replies += self.box.feed(data[: self.room], self.now_ns)
        return len(data[: self.room])

    def read(self, timeout_s):
        self.wait(round(timeout_s * 1000))
        heard, self.replies = self.replies, b""
        return heard

    def wait(self, time_ms):
        self.now_ns += time_ms * MS
        self.replies += self.box.feed(b"", self.now_ns)

    def raw(self, *message):
        return self.box.feed(bytes([213, *message]), self.now_ns)

    def begin(self, block=BLOCK):
        self.driver.connect()
        self.edges.clear()
        self.driver.play(block)

    def poll(self, until=lambda: False):
        for _ in range(1000):
            if (outcome := self.driver.poll()) or until():
                return outcome
            self.wait(25)
        raise TimeoutError

    def play_whole(self):
        self.begin()
        assert self.poll() == Outcome.DELIVERED
        on, off = self.edges
        assert_emitted(on, BLOCK, 1000)
        assert off.at_ns - on.at_ns == BLOCK.duration_us * 1000
        assert not any((self.box.live, self.box.hung, self.box.corrupt))

    def custom(self, onsets, codes):
        self.box.feed(wire.program(1, 20), self.now_ns)
        self.raw(75, *struct.pack(f"<I{len(codes)}I{len(codes)}H", len(codes), *onsets, *codes))


@pytest.fixture
def desk():
    return Desk()


def test_a_trigger_edge_fires_five_volts_until_the_driver_connects(desk):
    desk.box.trigger(1)
    assert desk.box.volts(1) == 5
    desk.driver.connect()
    desk.box.trigger(1)
    desk.box.trigger(2)
    assert not desk.box.live


def test_nothing_can_be_replayed_after_a_block(desk):
    desk.play_whole()
    desk.raw(77, 15)  # as the joystick's menu would
    assert desk.edges[-1].waveform.peak_na == 0


def test_a_stalled_message_hangs_the_device_with_its_outputs_frozen_until_a_power_cycle(desk):
    desk.driver.connect()
    desk.custom([0, 20], [40000, 32768])
    desk.raw(77, 1)
    desk.raw(79, 1)
    desk.wait(25)
    assert desk.box.feed(bytes([0, 128, 213, 80, 213, 72]), desk.now_ns) == b""
    desk.box.click()
    with pytest.raises(DeviceFault, match="out of circuit, and only then turn its power off"):
        desk.driver.connect()
    assert (desk.box.hung, desk.box.volts(1) > 2) == (True, True)
    desk.box.power_cycle()
    desk.play_whole()


def test_once_it_has_been_connected_it_starts_up_silent(desk):
    desk.begin()
    desk.poll(lambda: desk.edges)
    desk.box.power_cycle()
    desk.box.trigger(1)
    desk.box.trigger(2)
    assert not desk.box.live
    desk.raw(77, 15)  # as the joystick's menu would
    assert desk.edges[-1].waveform.peak_na == 0


def test_an_upload_never_pauses_however_seldom_the_gate_polls_and_however_little_the_port_takes(desk):
    desk.room = 64
    desk.begin()
    while not desk.edges:
        desk.driver.poll()
        desk.wait(100)
    assert desk.poll() == Outcome.DELIVERED


@pytest.mark.parametrize("port", ["takes the rest", "stays full"])
def test_an_upload_that_stalled_is_never_started(desk, monkeypatch, port):
    def stall(data):
        taken = Desk.write_some(desk, data)
        desk.wait(25)
        if port == "stays full":
            desk.room = 0
        return taken

    desk.begin()
    monkeypatch.setattr(desk, "write_some", stall)
    with pytest.raises(DeviceFault, match="it has hung"):
        desk.poll()
    with pytest.raises(DeviceFault, match="it has hung"):
        desk.driver.abort()
    assert (desk.edges, desk.box.hung, desk.box.volts(1)) == ([], True, 0)


def test_the_gate_is_woken_for_each_step_of_a_load_but_not_while_the_block_plays(desk):
    desk.begin()
    while not desk.edges:
        assert select.select(desk.driver.wake_on(), [], [], 0)[0]
        desk.driver.poll()
    assert desk.driver.wake_on() == []


def test_a_stop_during_an_upload_starts_nothing(desk):
    desk.begin()
    for _ in range(3):
        desk.driver.poll()
    assert desk.driver.abort() == Outcome.NOT_DELIVERED
    desk.wait(1000)
    assert (desk.edges, desk.box.hung, desk.box.live) == ([], False, False)
    desk.play_whole()


def test_an_upload_freezes_a_waveform_so_the_driver_ends_any_first(desk):
    desk.custom([0, 20], [40000, 32768])
    desk.raw(77, 1)
    desk.raw(76, 1, 0, 0, 0)
    desk.wait(4)
    assert desk.box.volts(1) > 2
    desk.box.feed(bytes(6), desk.now_ns)
    desk.play_whole()


def test_a_second_trigger_outlives_one_abort_but_not_the_drivers(desk):
    for stop, plays_on in (lambda: desk.raw(80), True), (desk.driver.abort, False):
        desk.raw(77, 1)
        desk.raw(77, 1)
        stop()
        assert bool(desk.box.runs) == plays_on


def test_the_endless_flag_outlives_an_abort_but_not_connecting(desk):
    desk.raw(82, 3, 1)
    desk.raw(80)
    desk.raw(77, 4)
    desk.wait(60_000)
    assert desk.box.runs
    desk.driver.connect()
    assert (desk.box.endless, desk.box.live) == (set(), False)


def test_a_new_resting_voltage_is_driven_only_by_an_abort(desk):
    desk.raw(74, emulated.REST, 2, 0, 192)
    desk.raw(80)
    desk.box.feed(wire.program(0, 2), 0)
    assert desk.box.volts(2) == 5
    desk.raw(74, emulated.REST, 2, 0, 192)
    desk.driver.connect()
    assert desk.box.volts(2) == 0


@pytest.mark.parametrize(
    "message", [(75, *struct.pack("<I", 5001), *bytes(30_006)), (82, 0, 0), (79, 5, 0, 0)]
)
def test_too_many_points_or_a_wrong_channel_corrupt_the_device(desk, message):
    desk.raw(*message)
    assert desk.box.corrupt


def test_the_gate_refuses_what_would_corrupt_it():
    def broken(**changes):
        return [each.rule for each in check_device(replace(BLOCK, **changes), SETTINGS.declared())]

    assert broken() == []
    assert broken(duration_us=5_001_000) == ["device_duration"]
    assert broken(channels=(SineChannel(3, 500_000),)) == ["device_electrodes"]
    with pytest.raises(ValueError, match="holds 2 waveforms"):
        wire.Settings(port="port", ma_per_volt=(0.2,) * 3, zero_error_mv=6)


def test_an_onset_that_does_not_rise_leaves_the_output_stuck(desk):
    desk.custom([0, 20, 20], [32768, 49152, 32768])
    desk.raw(77, 1)
    desk.wait(60_000)
    assert desk.box.volts(1) == 5
    desk.play_whole()


def test_an_earlier_trains_onset_can_hold_the_last_sample_so_ours_is_zero(desk):
    desk.custom([*range(1000), 999 * 20], [32768] * 1001)
    desk.begin(replace(BLOCK, duration_us=1_000_000))
    desk.poll(until=lambda: desk.edges)
    desk.wait(60_000)  # with no host
    assert (list(desk.box.runs), desk.box.volts(1)) == ([1], 0)


def test_a_trains_length_cuts_a_pulse_or_a_loop_but_not_our_block(desk):
    desk.raw(74, emulated.BIPHASIC, 1, 1)
    desk.raw(74, emulated.LENGTH, 1, 2, 0, 0, 0)
    desk.raw(77, 1)
    assert min(desk.edges[0].waveform.sampled.currents_na[1]) > 0
    desk.raw(74, emulated.LOOP, 1, 1)
    desk.play_whole()
    assert [sum(each) for each in desk.edges[0].waveform.sampled.currents_na.values()] == pytest.approx(
        [0, 0], abs=500
    )


@pytest.mark.parametrize("unpolled_ms", [0, 1100])
@pytest.mark.parametrize("after_ms", [10, 2500, 4990])
def test_a_click_of_the_joystick_is_never_a_delivery(desk, after_ms, unpolled_ms):
    desk.begin()
    desk.poll(until=lambda: desk.edges)
    click_ns = desk.edges[0].at_ns + after_ms * MS
    desk.poll(until=lambda: desk.now_ns + 25 * MS > click_ns)
    desk.box.click()
    desk.wait(unpolled_ms)
    assert (len(desk.edges), desk.replies) == (2, b"")
    with pytest.raises(DeviceFault, match="joystick"):
        desk.poll()
    assert desk.driver.abort() == Outcome.UNKNOWN


def test_a_block_ends_at_zero_with_no_host(desk):
    desk.begin()
    desk.poll(until=lambda: desk.edges)
    desk.wait(5000)
    assert (len(desk.edges), desk.box.live) == (2, False)


@pytest.mark.parametrize("firmware", [19, 22, "the other 21"])
def test_other_firmware_is_refused_and_sent_no_settings(desk, monkeypatch, firmware):
    if isinstance(firmware, int):
        desk.box.firmware = firmware
    else:
        obey = desk.box._obey
        monkeypatch.setattr(desk.box, "_obey", lambda op, body: bytes(178) if op == 92 else obey(op, body))
    for attempt in desk.driver.connect, desk.driver.abort:
        with pytest.raises(DeviceFault, match="firmware 21"):
            attempt()
    assert desk.box.settings[1] == emulated.FACTORY


def test_ending_the_gate_in_mid_upload_does_not_hang_the_device():
    desk = Desk()
    desk.begin()
    write_some = desk.write_some

    def interrupted(data):
        if len(data) > desk.room:
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        return write_some(data)

    desk.room, desk.write_some = 100, interrupted
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with pytest.raises(SystemExit):
            desk.poll()
    finally:
        signal.signal(signal.SIGTERM, previous)
    desk.write_some = write_some
    desk.driver.abort()
    assert not desk.box.hung


def test_a_real_gate_that_is_ended_in_mid_upload_sends_the_rest_first(folder):
    box, cable = emulated.Box(lambda _: None, emulated.PTY_SLACK_NS), Cable(folder / "port")
    table = 'driver = "pulse_pal"\nport = "port"\nma_per_volt = [0.2, 0.2]\nzero_error_mv = 6\n'
    limits = DriverContract.rig_file.read_text().partition("[maps.")[1:]
    (folder / "rig.in").write_text(f'[device]\n{table}hardware_cutoff = "none"\n{"".join(limits)}')
    done, cut_in = threading.Event(), threading.Event()

    def serve():
        while (readable := select.select(cable.ends[:1], [], [], 0.02)[0]) or not done.is_set():
            heard = os.read(cable.ends[0], 4096) if readable else b""
            if heard.startswith(bytes([wire.MENU, 75])) and not cut_in.is_set():  # most is yet to be sent
                rig.processes["gate"].terminate()
                cut_in.set()
            os.write(cable.ends[0], box.feed(heard, Clock().now_ns()))

    (device := threading.Thread(target=serve)).start()
    try:
        with TrialRig(folder, folder / "rig.in", None, "sines") as rig:
            rig.bring_up()
            rig.claim()
            rig.deliver("a", BLOCK)
            assert cut_in.wait(60)
            assert rig.processes["gate"].wait(60) == 0
            rig.start("gate")
            rig.claim()
            assert rig.play("b", rig.train(0.4, 10)) == Outcome.DELIVERED
    finally:
        done.set()
        device.join()
        cable.pull()
    assert not any((box.hung, box.corrupt, box.live))
