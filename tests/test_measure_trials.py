"""`stimloop measure` on a whole recording: its bad parts, and its table of trials."""

import csv

import edfio
import numpy as np
import pytest

from benchmarks.recordings import emg_uv, mep_sizes_uv
from benchmarks.signals import add_train, synthetic_ecg
from stimloop import Study
from stimloop.cli import main
from stimloop.daemon.tables.recording_files import stimuli
from stimloop.daemon.tables.recording_files.channel import Channel, Run
from stimloop.daemon.tables.warm_start import read_trials
from stimloop.models.signals.trace import Trace
from stimloop.service.errors import Refusal

EMG = ["emg", "--channel", "emg", "--pulse-ms", 0.4, "--window-ms", 5, 30]
CURRENTS_UA = [100, 900, 300, 700, 500, 200, 800, 400]
STUDY = '[parameters.current_ua]\nlow = 100\nhigh = 900\nstep = 100\n\n[response]\nkind = "value"\n'


def write_edf(path, rate_hz, marks=(), **channels):
    signals = [
        edfio.EdfSignal(x, rate_hz, label=name, physical_dimension="uV") for name, x in channels.items()
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(t, None, name) for t, name in marks]).write(path)
    return path


@pytest.fixture
def muscle(tmp_path):
    """Eight trains of five pulses, at 1 µV for each µA. The third is flat, as is a sweep of the fourth."""
    times_s, starts_s = np.arange(18 * 4000) / 4000, 1 + 2 * np.arange(8)
    pulses_s = np.add.outer(starts_s, np.arange(5) / 10).ravel()
    emg, ttl = emg_uv(times_s, pulses_s, np.repeat(CURRENTS_UA, 5)), np.zeros(len(times_s))
    emg[(times_s > 4.9) & (times_s < 7.09)] = 0
    ttl[np.rint(pulses_s * 4000).astype(int)] = 5
    return write_edf(tmp_path / "a.edf", 4000, [(t, "=go") for t in starts_s], emg=emg, ttl=ttl)


def table_of(muscle, measure, settings, *options):
    muscle.with_name("s.csv").write_text(settings, encoding="utf-8")
    output = muscle.with_name("t.csv")
    found = measure(muscle, *EMG, "--settings", muscle.with_name("s.csv"), "--output", output, *options)
    return found if isinstance(found, str) else list(csv.DictReader(output.read_text().splitlines()))


def test_from_a_recording_to_analyze_and_a_warm_start(muscle, measure, tmp_path, capsys):
    rows = table_of(muscle, measure, "\n".join(["current_ua", *map(str, CURRENTS_UA)]), "--sync", "ttl")
    assert [row["pulses"] for row in rows] == ["5", "5", "", "4", "5", "5", "5", "5"]
    assert (rows[2]["response"], rows[2]["note"][:4]) == ("", "flat")
    assert rows[3]["note"].endswith("left out: 1.")
    (tmp_path / "study.toml").write_text(STUDY)
    trials = read_trials(tmp_path / "t.csv", Study.load(tmp_path / "study.toml"))
    assert [params["current_ua"] for params, _ in trials] == [100, 900, 700, 500, 200, 800, 400]
    assert all(response == pytest.approx(params["current_ua"], rel=0.03) for params, response in trials)
    assert not main(["analyze", str(tmp_path / "t.csv"), "--dir", str(tmp_path)])
    assert "current_ua = 900" in capsys.readouterr().out
    assert "exists" in table_of(muscle, measure, "current_ua\n1", "--sync", "ttl")


def test_text_stays_text_and_numbers_stay_numbers(muscle, measure):
    settings = "Day 1;;;;\nSubject;offset;=cmd;note;side\n" + '007;-1,5;=1+1;"a, ""b"" é";none\n' * 8
    row = table_of(muscle, measure, settings, "--events", "=go", "--length-s", 0.5, "--pulse-hz", 10)[0]
    expected = {
        "subject": "007",
        "offset": "-1.5",
        "'=cmd": "'=1+1",
        "given_note": 'a, "b" é',
        "side": "none",
    }
    assert row.items() >= (expected | {"event": "'=go", "pulses": "5"}).items()


def test_times_from_the_settings(muscle, measure):
    rows = table_of(muscle, measure, "start_s\n3\n1\n99\n")
    assert [float(row["response"] or 0) for row in rows] == pytest.approx([900, 100, 0], rel=0.06)
    assert rows[2]["note"].startswith("gapped")


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("x\n1\n2", ["--sync", "ttl"], "has 2 rows, but the recording has 8 trials"),
        ("x\n1", ["--events", "og"], "no event is named og; it has: =go"),
        ("x\n1", [], "start_s"),
        ("x,start_s\n1,", [], "line 2: start_s is empty"),
        ("start_s\n5", [], "none of 1 trials could be measured; the first is flat"),
        ("x\n1", ["--sync", "ttl", "--sync-level", 9], "shows no pulse"),
        ("x" + "\n1" * 8, ["--sync", "ttl", "--length-s", 1], "these have several"),
        ("x\n1", ["--sync", "ttl", "--pulse-at-s", 1], "is for one trial"),
    ],
)
def test_refusals(muscle, measure, settings, options, message):
    assert message in table_of(muscle, measure, settings, *options)
    assert not muscle.with_name("t.csv").exists()


def test_a_table_of_heart_rates(tmp_path, measure):
    """120 bpm, and 100 bpm under trains at 12 and 30 s. A third comes too soon after."""
    beats_s = [0.3]
    while beats_s[-1] < 44:
        beats_s.append(beats_s[-1] + (0.6 if 11.6 < beats_s[-1] < 17 or 29.6 < beats_s[-1] < 35 else 0.5))
    trace, ttl = synthetic_ecg(np.array(beats_s), 45, 1000, 0.007), np.zeros(45_000)
    for start_s in (12, 30, 39):
        add_train(trace, start_s + np.arange(100) / 20, 10, 0.002, alternate=False)
        ttl[1000 * start_s + 50 * np.arange(100)] = 1
    path = write_edf(
        tmp_path / "a.edf", 1000, [(12, "on"), (30, "on"), (39, "on")], ecg=trace.samples, ttl=ttl
    )
    for marks in (["--sync", "ttl"], ["--events", "on", "--length-s", 5]):
        trials = measure(path, "heart_rate", "--channel", "ecg", *marks)["trials"]
        assert [each["response"] for each in trials[:2]] == pytest.approx([-20, -20], abs=1)
        assert trials[2]["note"].startswith("crowded")
    assert "add --length-s" in measure(path, "heart_rate", "--channel", "ecg", "--events", "on")


@pytest.mark.parametrize("spoil", [np.zeros, lambda count: np.random.default_rng(0).normal(0, 3, count)])
def test_a_few_bad_seconds_cost_only_their_own_part(tmp_path, measure, spoil):
    true_s = np.arange(0.4, 199.5, 0.8)
    samples = synthetic_ecg(true_s, 200, 500, 0.01).samples
    samples[50_500:52_000] = spoil(1500)
    found = measure(write_edf(tmp_path / "a.edf", 500, ecg=samples), "heart_rate")
    start_s, end_s = found["bad"][0]["start_s"], found["bad"][-1]["end_s"]
    assert 93 < start_s <= 101 < 104 <= end_s < 112
    assert found["good_s"] == pytest.approx(200 - (end_s - start_s))
    assert found["bpm"] == pytest.approx(75, abs=0.2)
    assert found["beats_s"] == pytest.approx(true_s[(true_s < start_s) | (true_s >= end_s)], abs=0.01)


def line(heights, rest=0.0, noise=0.0, unit="V"):
    """The second pulse begins a chunk, and the third lies across two."""
    samples = rest + np.random.default_rng(0).normal(0, noise, 3 * stimuli.CHUNK)
    onsets = np.array([500, stimuli.CHUNK, 2 * stimuli.CHUNK - 3])
    samples[np.add.outer(onsets, range(8))] += np.array(heights)[:, None]
    return Channel([Run.of(Trace(samples, 1000), 2.0)], unit), 2 + onsets / 1000


@pytest.mark.parametrize(
    ("made", "level"),
    [
        (line([5, 5, 5], noise=0.02), None),
        (line([-5, -5, -5], rest=5, noise=0.02), None),
        (line([1, -30, 255], unit="A"), None),
        (line([5, 1, 5], noise=0.02), 0.5),
        (line([-5, -1, -5], noise=0.02), -0.5),
    ],
)
def test_sync_onsets(made, level):
    assert stimuli.sync_onsets_s(made[0], level) == pytest.approx(made[1])


@pytest.mark.parametrize(
    ("heights", "message"), [([5, 1, 5], "smaller pulse at 67.536"), ([0, 0, 0], "noise")]
)
def test_a_doubtful_sync_channel_is_refused(heights, message):
    with pytest.raises(Refusal, match=message):
        stimuli.sync_onsets_s(line(heights, noise=0.02)[0], None)


def test_emg_agrees_with_the_authors_sizes(data):
    ours, theirs = mep_sizes_uv(data / "human_mep_sweeps", "ID01")
    assert ours == pytest.approx(theirs, rel=0.025)
