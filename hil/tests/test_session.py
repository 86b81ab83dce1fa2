"""Sessions through the real commands, sockets and processes."""

import csv
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stimloop.hil.output import OutputReader
from stimloop.hil.rig.monitor import Monitor
from stimloop.hil.rig.trial_rig import until
from stimloop.safety.dummy_load import DUMMY_LOAD
from stimloop.service import places


@pytest.fixture
def verb(rig, cli):
    rig.start("serve")
    return lambda *args, **options: cli(*args, "--dir", rig.folder, **options)


def rows(verb):
    return list(csv.DictReader(io.StringIO(verb("export").stdout)))


def answer(rig, count):
    for _ in range(count):
        trial = rig.pending("awaiting")
        rig.client.respond(trial["number"], trial["number"] % 8)


def test_the_demo_plays_the_papers_stimulus_and_records_what_was_emitted(cli, folder):
    done = cli("demo", "cortex", "--fast", "--trials", 40, "--dir", folder)
    assert "40/40" in done.stderr
    assert "Recommended" in done.stdout
    with (folder / "trials.csv").open() as file:
        table = list(csv.DictReader(file))
    electrodes = [int(name.split("_")[-1]) for name in table[0] if name.startswith("current_ua_")]
    output, monitor = (
        OutputReader(folder / "output.jsonl"),
        Monitor((folder / "rig.toml").read_text(), "utah"),
    )
    assert (len(table), len(electrodes)) == (40, 40)
    for row, on in zip(table, output.trains(), strict=True):
        expected = []
        for place, electrode in enumerate(electrodes):
            at, current_na = place % 6 * 500, int(row[f"current_ua_{electrode}"]) * 1000
            expected += [
                (electrode, at, at + 170, -current_na),
                (electrode, at + 230, at + 400, current_na),
            ] * bool(current_na)
        assert on.waveform.phases == expected
        assert on.waveform.periods_us == [k * 10**6 // 300 for k in range(50)]
    edges = output.read()
    assert {on.at_ns - off.at_ns for off, on in zip(edges[1::2], edges[2::2], strict=False)} == {10**9}
    for edge in edges:
        monitor.observe(edge)
    assert monitor.breaches == []
    assert "41 decisions came out the same" in cli("replay", "--dir", folder).stdout
    assert "not empty" in cli("demo", "cortex", "--dir", folder, check=False).stderr


def test_a_person_can_rate_in_the_demo(cli, folder):
    done = cli(
        "demo", "cortex", "--fast", "--person", "--trials", 3, "--dir", folder, input="2\n7q\n77\n5\n0\n"
    )
    assert "outside 0 to 7" in done.stderr
    with (folder / "trials.csv").open() as file:
        assert [row["response"] for row in csv.DictReader(file)] == ["2", "5", "0"]


def test_a_session_from_the_command_line(rig, verb):
    rig.start_session()
    rig.pending("awaiting")
    for bad in ("7q", "77", "NaN", "3.5", "3,0"):
        verb("respond", 1, bad, check=False)
    assert "Trial 1 awaits an answer" in verb("status").stdout
    verb("pause")
    verb("respond", 1, 3)
    verb("respond", 1, 3)
    assert "already has the response 3" in verb("respond", 1, 4, check=False).stderr
    assert "no trial 2" in verb("respond", 2, 4, check=False).stderr
    verb("resume")
    answer(rig, 1)
    rig.pending("awaiting")
    verb("stop")
    assert "stopped by user" in until(lambda: rig.client.status()["reason"])
    assert "not armed" in verb("resume", check=False).stderr
    verb("amend", 1, 6, "--reason", "=1+1")
    best = json.loads(verb("finish", "--json").stdout)["best"]
    table = rows(verb)
    assert [(row["response"], row["first_response"], row["note"]) for row in table] == [
        ("6", "3", "'=1+1"),
        ("2", "2", ""),
        ("", "", ""),
    ]
    assert best["params"]["current_ua"] == [float(v) for k, v in table[0].items() if k.startswith("current")]
    assert "not armed" in verb("start", rig.folder / "study.toml", DUMMY_LOAD, check=False).stderr
    rig.arm_load()
    assert "Session 2" in verb("start", rig.folder / "study.toml", DUMMY_LOAD).stdout


def test_a_script_can_answer_through_the_client(rig, verb):
    rig.start_session(trials=6)
    for trial in rig.client.trials():
        rig.client.respond(trial["number"], 7 if trial["number"] == 4 else 1)
        if trial["number"] == 4:
            liked = trial["params"]
    assert rig.client.finish()["best"]["params"] == liked
    assert rig.gate("status")["armed"] is False


def test_an_answer_before_the_stimulus_has_ended_is_refused(rig, verb, long_train):
    rig.start_session(duration_s=5)
    rig.pending("sending")
    with pytest.raises(ValueError, match="has not ended"):
        rig.client.respond(1, 3)


def test_a_kill_in_the_initial_design_resumes_at_the_pending_trial(rig, verb):
    rig.start_session()
    answer(rig, 2)
    trial = rig.pending("awaiting")
    rig.kill("serve")
    rig.start("serve")
    status = rig.client.status()
    assert (status["state"], status["pending"]) == ("paused", trial)
    rig.client.respond(3, 5)
    until(lambda: not rig.gate("status")["armed"])
    rig.arm_load()
    rig.client.resume()
    assert rig.pending("awaiting")["number"] == 4
    assert len({tuple(on.waveform.phases) for on in rig.trains()}) == 4


def test_a_voided_trial_is_out_of_the_model_after_a_restart_and_still_in_the_dose(rig, verb):
    from stimloop import Optimizer, Study

    rig.start_session()
    answer(rig, 20)
    rig.pending("awaiting")
    dose = rig.gate("status")["dose"]
    verb("void", 3)
    for name in ("serve", "gate"):
        rig.kill(name)
        rig.start(name)
    clean = Optimizer(Study.load(rig.folder / "study.toml"))
    for row in rows(verb)[:20]:
        if row["trial"] != "3":
            clean.add(
                {"current_ua": [float(v) for k, v in row.items() if k.startswith("current")]},
                int(row["response"]),
            )
    best, expected = rig.client.finish()["best"], clean.best()
    assert (best["params"], best["mean"], best["sd"]) == (expected.params, expected.mean, expected.sd)
    rig.arm_load()
    assert rig.gate("status")["dose"][-1] == dose[-1]
    assert dose[-1]["total_uc"] > 0


def test_messages_joined_split_or_on_a_new_connection_are_all_answered(rig, verb):
    def line(id):
        return json.dumps({"jsonrpc": "2.0", "id": id, "method": "status"}).encode() + b"\n"

    for path in (places.daemon_socket(rig.folder), places.gate_socket(rig.folder)) * 2:
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile() as replies:
            sock.connect(path)
            sock.sendall(line(1) + line(2) + line(3)[:10])
            assert [json.loads(replies.readline())["id"] for _ in range(2)] == [1, 2]
            sock.sendall(line(3)[10:])
            assert json.loads(replies.readline())["id"] == 3


def test_idle_services_never_wake(rig, verb):
    def switches():
        texts = [Path(f"/proc/{rig.processes[name].pid}/status").read_text() for name in ("gate", "serve")]
        return [line for text in texts for line in text.splitlines() if "ctxt_switches" in line]

    def sleeps_a_second():
        before = switches()
        time.sleep(1)
        return switches() == before

    rig.start_session(trials=1)
    answer(rig, 1)
    rig.client.finish()
    assert until(sleeps_a_second, timeout_s=5)


def test_a_second_daemon_is_refused_and_the_daemon_cannot_arm(rig, verb):
    assert "in use" in verb("serve", check=False).stderr
    with pytest.raises(ValueError, match="no method arm"):
        rig.client.call("arm", subject=DUMMY_LOAD)
    assert os.stat(places.daemon_socket(rig.folder)).st_mode & 0o777 == 0o600


def test_the_rehearsal_in_the_manual_runs_as_written(examples, folder):
    script = re.search(
        r"```sh\n(.*?)```", (examples.parent / "docs/reference/commands.md").read_text(), re.DOTALL
    )[1]
    env = os.environ | {"TMPDIR": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    guard = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n"
    subprocess.run(["bash", "-ec", guard + script], cwd=examples.parent, env=env, check=True, timeout=120)
    with next(folder.glob("*/trials.csv")).open() as file:
        assert next(csv.DictReader(file))["response"] == "4"
