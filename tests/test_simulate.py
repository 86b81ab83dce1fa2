import json

import msgspec
import numpy as np
import pytest

from stimloop import Study
from stimloop.daemon.study.stimulus import trains_of
from stimloop.hil.output import On
from stimloop.hil.subjects.choose import subject_for
from stimloop.hil.subjects.cortex import CortexSubject
from stimloop.hil.subjects.phosphenes import PhospheneSubject
from stimloop.hil.waveform import render
from stimloop.models.measures.answered import Preference
from stimloop.service.errors import Refusal
from stimloop.simulate.simulation import simulate


def race(cli, *args):
    done = cli("simulate", *args, "--strategy", "default", "--strategy", "random", "--json")
    return [result["curve"][-1] for result in json.loads(done.stdout)]


def test_the_default_beats_random_search_on_the_real_rat_map(cli, examples, data):
    table = data / "rat_cortex_5d/rCer1.5.csv"
    options = "--response", "emg1_uV", "--trials", 50, "--runs", 12
    default, random = race(cli, examples / "rat_map/study.toml", "--table", table, *options)
    assert default["share_of_best"] > max(0.8, random["share_of_best"] + 0.15)


def test_the_default_beats_random_search_on_the_simulated_subject(cli, examples):
    default, random = race(cli, examples / "cortex/study.toml", "--trials", 80, "--runs", 4)
    assert default["mean"] > random["mean"] + 1


def test_results_do_not_depend_on_the_number_of_processes(cli, examples):
    command = "simulate", examples / "cortex/study.toml", "--trials", 12, "--runs", 2, "--json", "--jobs"
    assert cli(*command, 1).stdout == cli(*command, 2).stdout


def test_the_simulated_subject_has_the_papers_traits(examples):
    trains = trains_of(study := Study.load(examples / "cortex/study.toml"))
    subject = CortexSubject(study, seed=0)

    def felt(electrodes, current_ua=50):
        return {"current_ua": [current_ua * (each in electrodes) for each in trains.electrodes]}

    alone = {each: subject.truth(felt([each])) for each in trains.electrodes}
    assert set(sorted(alone, key=alone.get)[-3:]) == set(subject.effective)
    assert [each for each in alone if not alone[each]] == subject.silent
    assert len(subject.silent) == 20
    assert subject.truth(felt(subject.effective, 5)) == 0
    plain = subject.truth(felt(subject.effective))
    assert max(subject.truth(felt([*subject.effective, each])) for each in subject.silent) > plain
    assert subject.truth(felt(trains.electrodes)) < plain  # too bright
    ratings = [subject.respond(felt(subject.effective)) for _ in range(200)]
    assert np.mean(ratings[100:]) < plain - 0.2
    assert len(set(ratings[100:])) > 1


def test_a_subject_feels_what_was_emitted_and_not_what_was_asked_for(examples):
    def emitted(study, params):
        return On(0, render(trains_of(study).train(params)), 0, 1)

    study = Study.load(examples / "cortex/study.toml")
    subject, off = subject_for(study, 0), {"current_ua": [0] * 40}
    on = {"current_ua": [50 * (each in subject.effective) for each in trains_of(study).electrodes]}
    assert subject.respond(on, emitted(study, off)) == 0 < subject.respond(off, emitted(study, on))

    study = Study.load(examples / "tacs/study.toml")
    subject = subject_for(study, 0)
    pair = {"frequency_hz": 19, "phase_deg": 0}, {"frequency_hz": 100, "phase_deg": 0}
    swapped = tuple(emitted(study, each) for each in reversed(pair))
    assert [subject.prefer(pair) for _ in range(20)].count("first") > 15
    assert [subject.prefer(pair, swapped) for _ in range(20)].count("second") > 15


def final(study, runs, trials):
    return simulate(study, None, runs=runs, trials=trials, seed=0, jobs=1).curve[-1].mean


def test_the_default_beats_random_pairs_on_forty_electrodes(examples):
    study = msgspec.structs.replace(Study.load(examples / "cortex/study.toml"), response=Preference())
    assert final(study, 3, 40) > final(msgspec.structs.replace(study, strategy="random"), 3, 40) + 1


def test_choices_are_simulated_on_the_subject_who_sees_phosphenes():
    def study(kind, name, high, **stimulus):
        plain = {"parameters": {name: {"low": 0, "high": high, "step": 2}}, "response": {"kind": kind}}
        return msgspec.convert(plain | {"stimulus": stimulus}, Study)

    strong, weak = (
        final(study("preference", "frequency_hz", 60, current_ua=ua), 4, 15) for ua in (1000, 400)
    )
    assert strong > 1 > weak > 0.3
    assert final(study("detection", "current_ua", 1000, frequency_hz=19), 4, 30) == pytest.approx(
        0.5, abs=0.15
    )
    with pytest.raises(Refusal, match="needs frequency_hz"):
        final(study("detection", "current_ua", 1000), 1, 1)
    with pytest.raises(Refusal, match="takes one value each"):
        final(study("preference", "width", 10), 1, 1)


def test_the_subject_who_sees_phosphenes_has_the_papers_traits():
    subjects = [PhospheneSubject(seed) for seed in range(20)]
    for each in subjects:
        hz, deg, strength = each.peak_hz, each.best_phase_deg, each.true_strength
        assert strength(hz, deg) > strength(hz, None) > strength(hz, deg + 180) > strength(0, deg) == 0
        assert strength(hz, deg, 1000) > strength(hz, deg) > strength(hz / 2, deg) > strength(hz * 2, deg)
    even = [each.choose(0.5, 0.5) for each in subjects for _ in range(100)]
    assert even.count("second") > 1.2 * even.count("first") > even.count("tie") > 0
    assert 10 < [each.choose(9, 0) for each in subjects for _ in range(100)].count("second") < 100
