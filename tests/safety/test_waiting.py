"""A stop is answered, and wins, while the gate waits for its disk or its device."""

import os
import signal
import threading
from contextlib import closing

import pytest

from stimloop.firmware_bridge.device import DeviceFault
from stimloop.firmware_bridge.stimulus import Channel, Train
from stimloop.hil.virtual.rig import SUBJECT, UID
from stimloop.safety.waiting import Listening
from stimloop.service.caller import Caller
from stimloop.service.dispatch import Dispatcher, request_of
from stimloop.service.errors import Refusal
from stimloop.service.server import Server
from stimloop.service.signals import ending_put_off

TRAIN = Train((Channel(1, 1000, 1000),), 100, 0, 100, 100_000, 1)


def stop_during(rig, wait):
    """Returns a list that gets the stop's answer, if there were that many waits."""
    answers, waits, waiter = [], iter(range(10**6)), rig.gate.ledgers.waiter

    def wait_for(job):
        if next(waits) == wait:
            try:
                answers.append(rig.gate.stop(UID))
            except Refusal as refusal:
                answers.append(str(refusal))
        return job()

    waiter.wait_for = wait_for
    return answers


def test_a_stop_during_any_wait_of_an_arming_voids_it(rig):
    for wait in range(100):
        rig.restart()
        answers = stop_during(rig, wait)
        try:
            rig.arm()
            break
        except Refusal as refusal:
            answers.append(str(refusal))
        assert answers == [None, "this request was made before the last stop or restart; make it again"]
        assert not rig.call("status")["armed"]
    assert (answers, wait >= 5) == ([], True)


def test_a_stop_during_the_write_of_an_intent_takes_the_train_back(rig):
    rig.claim()
    answers = stop_during(rig, 0)
    rig.own("deliver", id="a", train=TRAIN)
    assert (answers, rig.outcome("a"), rig.emitted) == ([None], "not_delivered", {})


def test_a_stop_while_connecting_leaves_the_device_alone_and_no_measurement_follows(rig, monkeypatch):
    for method in ("abort", "impedance_ohm"):
        monkeypatch.setattr(rig.gate.device, method, None)
    answers = stop_during(rig, 0)
    with pytest.raises(Refusal, match="before the last stop"):
        rig.call("measure", subject=SUBJECT, electrode=1, issued_ns=rig.clock.live_ns() + 1)
    assert answers == [None]


def test_a_stop_is_not_confirmed_while_reconnecting_to_a_device_that_failed(rig):
    rig.world.unplug()
    with pytest.raises(Refusal, match="cable is out"):
        rig.arm()
    rig.world.plugged = True
    answers = stop_during(rig, 0)
    with pytest.raises(Refusal, match="before the last stop"):
        rig.arm()
    assert "NOT CONFIRMED" in answers[0]


def test_a_signal_to_end_waits_for_the_job_in_hand():
    order = []

    def job():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        order.append("job")

    previous = signal.signal(signal.SIGTERM, lambda *_: order.append("signal"))
    try:
        Listening().wait_for(job)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert order == ["job", "signal"]


def test_on_the_socket_a_stop_passes_a_slow_request_and_nothing_else_does(folder):
    path, waiter, order = str(folder / "socket"), Listening(), []
    began, stopped, replies = threading.Event(), threading.Event(), []

    def slow(uid):
        def job():
            began.set()
            assert stopped.wait(60)
            raise DeviceFault("gone")

        with pytest.raises(DeviceFault):
            waiter.wait_for(job)
        order.append("slow")

    methods = {
        "stop": ("anyone", lambda uid: order.append("stop")),
        "other": ("anyone", lambda uid: order.append("other")),
    }
    dispatcher = Dispatcher({**methods, "slow": ("anyone", slow)}, {os.geteuid(): set()})

    def operate():
        with closing(Caller(path)) as first, closing(Caller(path)) as second, closing(Caller(path)) as third:
            first.send("slow")
            began.wait(60)
            second.send("other")
            replies.append(third.call("stop"))
            stopped.set()
            replies.extend([first.result(), second.result()])

    with closing(Server(path, None, 1000)) as server:
        waiter.listen = lambda bell: server.serve_urgent(
            dispatcher.handle, lambda line: request_of(line).method == "stop", bell
        )
        (operator := threading.Thread(target=operate)).start()
        while operator.is_alive():
            server.serve(dispatcher.handle, 0.01)
    assert (order, replies, request_of(b"not JSON").method) == (["stop", "slow", "other"], [None] * 3, "")


def test_no_thread_is_left_deaf_to_the_signals_that_end_the_gate():
    def blocked():
        with ending_put_off():  # as a driver may, on the waiter's thread
            return signal.pthread_sigmask(signal.SIG_BLOCK, [])

    assert not Listening().wait_for(blocked)
