"""Requests written by hand and sent straight to the gate's socket."""

import json
import socket

import msgspec
import pytest

from stimloop.firmware_bridge.stimulus import Outcome
from stimloop.hil.rig.trial_rig import until
from stimloop.safety.dummy_load import DUMMY_LOAD
from stimloop.service import places


def send(rig, line):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(places.gate_socket(rig.folder))
        sock.sendall(line.encode() + b"\n")
        return json.loads(sock.makefile().readline())


def request(rig, train, **changes):
    params = {"token": rig.token, "subject": DUMMY_LOAD, "id": "by-hand", "train": train} | changes
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "deliver", "params": params})


def test_edited_requests_are_refused_and_only_the_unedited_one_is_emitted(rig):
    rig.claim()
    limits, good = rig.limits, msgspec.to_builtins(rig.train())
    channel, most_na = good["channels"][0], int(limits.max_current_ua * 1000)

    def channels(*changes):
        return {"channels": [channel | each for each in changes]}

    def both(current_na):
        return {"cathodic_na": current_na, "anodic_na": current_na}

    edits = [
        (channels(both(most_na + 1000)), "max_current_ua"),
        (channels(both(most_na)) | {"cathodic_us": 10**4, "anodic_us": 10**4}, "max_phase_charge_nc"),
        (
            channels(*(both(10**8) | {"electrode": each} for each in sorted(limits.electrodes)[:4])),
            "max_total_current_ua",
        ),
        (channels({"cathodic_na": 10**8}), "max_pulse_imbalance_nc"),
        (channels({"electrode": 65535}), "electrodes"),
        (channels({}, {}), "electrodes"),
        (channels(both(10**8)), "climb_phase_nc"),
        ({"pulse_count": 10**7}, "max_train_ms"),
        ({"frequency_millihz": 10**9}, "max_frequency_hz"),
    ]
    for edit, rule in edits:
        rig.as_daemon("heartbeat")
        error = send(rig, request(rig, good | edit))["error"]
        assert rule in [violation["rule"] for violation in error["data"]["violations"]]
    for value in (-1000, 1e3, 0.5, "1000", None, True, 2**32, float("nan")):
        assert "error" in send(rig, request(rig, good | channels(both(value))))
    for changes in ({"token": "guess"}, {"subject": "someone"}, {"max_current_ua": 10**6}, {"id": "../x"}):
        assert "error" in send(rig, request(rig, good, **changes))
    assert rig.trains() == []
    rig.as_daemon("heartbeat")
    assert send(rig, request(rig, good)) == {"jsonrpc": "2.0", "id": 1, "result": None}
    assert until(lambda: rig.outcome("by-hand")) == Outcome.DELIVERED
    assert "never sent twice" in send(rig, request(rig, good))["error"]["message"]
    assert len(rig.trains()) == 1


def test_a_refusal_names_the_rule_value_limit_and_unit(emulated):
    emulated.claim()
    train = msgspec.to_builtins(emulated.train())
    train["channels"] = [train["channels"][0] | {"cathodic_na": 51_000, "anodic_na": 51_000}]
    message = send(emulated, request(emulated, train))["error"]["message"]
    assert "max_current_ua: 51 µA on electrode 1 against a limit of 50 µA" in message


def test_nothing_is_delivered_before_arming_after_a_stop_or_after_a_restart(rig):
    with pytest.raises(ValueError, match="not armed"):
        rig.deliver("a", rig.train())
    rig.claim()
    rig.gate("stop")
    with pytest.raises(ValueError, match="stopped by user"):
        rig.deliver("b", rig.train())
    rig.claim()
    rig.kill("gate")
    rig.start("gate")
    with pytest.raises(ValueError, match="nobody has armed"):
        rig.deliver("c", rig.train())
    rig.arm_load()
    with pytest.raises(ValueError, match="not from the session"):
        rig.deliver("d", rig.train())
    assert rig.trains() == []


def test_a_second_gate_is_refused_the_folder_and_the_device(rig, cli):
    rig_file = rig.folder / "rig.toml"
    assert "in use" in cli("gate", rig_file, "--dir", rig.folder, check=False).stderr
    assert "second gate" in cli("gate", rig_file, "--dir", rig.folder / "other", check=False).stderr
    assert rig.gate("status")["armed"] is False


def test_the_dummy_load_is_armed_only_after_the_typed_words(rig, cli):
    arm = ("arm", DUMMY_LOAD, "--map", rig.map, "--dir", rig.folder)
    assert "confirm with" in cli(*arm, input="yes\n", check=False).stderr
    assert "armed for" in cli(*arm, input="nobody is connected\n").stdout
