"""The threshold search, against subjects whose thresholds are known."""

from itertools import count

import msgspec
import numpy as np
import pytest

from stimloop import Optimizer, Study
from stimloop.models.history import History, Observation
from stimloop.models.measures.answered import Detection
from stimloop.models.measures.base import Measure
from stimloop.models.planner import Planner
from stimloop.models.problem import Envelope, Parameter, Problem, Stopping
from stimloop.simulate.simulation import simulate

CURRENT = Parameter(0, 50, 1)
ONE = Problem({"current_ua": CURRENT}, Detection(), strategy="bisection")
THREE = msgspec.structs.replace(
    ONE, parameters={"electrode": Parameter(values=(7, 2, 5)), "current_ua": CURRENT}
)


def search(problem, sees):
    optimizer, given = Optimizer(problem), []
    while not optimizer.finished:
        trial = optimizer.ask()
        given.append(trial.params["current_ua"])
        optimizer.tell(trial, sees(**trial.params))
        assert len(given) < 200
    return optimizer, given


def test_it_doubles_then_bisects_then_confirms():
    optimizer, given = search(ONE, lambda current_ua: current_ua >= 11)
    assert [each for each in given if each] == [1, 2, 4, 8, 16, 12, 10, 11, 11, 10]
    with pytest.raises(ValueError, match="every threshold is found"):
        optimizer.ask()


@pytest.mark.parametrize("threshold", [1, 2, 3, 31, 32, 33, 49, 50])
def test_a_steady_subjects_threshold_is_found_exactly(threshold):
    assert search(ONE, lambda current_ua: current_ua >= threshold)[0].best().thresholds == (threshold,)


def test_thresholds_come_in_the_studys_order_with_one_catch_trial_in_ten():
    optimizer, given = search(
        THREE, lambda electrode, current_ua: current_ua >= {7: 23, 2: 80, 5: 6}[electrode]
    )
    best = optimizer.best()
    assert (best.electrodes, best.thresholds) == ((7, 2, 5), (23, 999, 6))
    assert best.params == {"electrode": 5, "current_ua": 6}
    assert [given[:10].count(0), given[10:20].count(0)] == [1, 1]
    assert not any("HIGH" in note for note in best.notes)


def test_one_false_yes_is_recovered_from_and_many_are_warned_of():
    lies = [4]

    def sees(current_ua):
        return bool(lies.pop()) if current_ua in lies else current_ua >= 20

    assert search(ONE, sees)[0].best().thresholds == (20,)
    eager = search(THREE, lambda electrode, current_ua: not 0 < current_ua < 20)[0]
    assert any("HIGH" in note for note in eager.best().notes)


@pytest.mark.parametrize("threshold", [1, 2, 11, 32, 49, 50, 999])
def test_no_single_wrong_answer_changes_a_threshold(threshold):
    def found(wrong):
        trials = count()
        return search(ONE, lambda current_ua: (current_ua >= threshold) != (next(trials) == wrong))

    for wrong in range(len(found(None)[1])):
        assert found(wrong)[0].best().thresholds == (threshold,)


def test_a_session_that_ended_on_one_no_keeps_its_threshold_and_says_so():
    optimizer = Optimizer(ONE)
    for current_ua, answer in [(10, "no"), (11, "yes"), (11, "yes")]:
        optimizer.add({"current_ua": current_ua}, answer)
    assert optimizer.best().thresholds == (11,)
    assert "rests on one no" in optimizer.best().notes[-1]


def test_a_standing_limit_ends_the_search_with_the_threshold_unknown():
    planner, trials = Planner(THREE, 0), []
    envelope = Envelope(ranges={"current_ua": (0, 12)}, excluded={"electrode": (2,)}, avoided=((5, 6),))
    while not planner.finished(history := History.of(planner.space, trials), envelope):
        electrode, current_ua = setting = planner.propose(history, len(trials) + 1, envelope)
        assert (current_ua <= 12, electrode != 2, (electrode, current_ua) != (5, 6)) == (True,) * 3
        trials.append(Observation(setting, float(current_ua >= {7: 23, 5: 6}[electrode])))
        assert len(trials) < 40
    assert planner.best(history, envelope).thresholds == (0, 0, 7)
    assert not planner.finished(history, Envelope())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"response": Measure()}, "detection"),
        ({"parameters": {"current_ua": Parameter(1, 50, 1)}}, "catch trials"),
        ({"parameters": {"current_ua": Parameter(0, 50, 1, electrodes=(1, 2))}}, "parameters.electrode"),
        ({"stopping": Stopping(max_sd=0.1)}, "its own rule"),
    ],
)
def test_a_study_that_it_cannot_run_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Optimizer(msgspec.structs.replace(ONE, **change))


def test_the_example_finds_the_simulated_subjects_thresholds(examples):
    study = Study.load(examples / "cortex/thresholds.toml")
    few = study.parameters | {"electrode": Parameter(values=tuple(range(1, 11)))}
    result = simulate(
        msgspec.structs.replace(study, parameters=few), None, runs=2, trials=200, seed=0, jobs=1
    )
    shares = np.array([point.mean for point in result.curve])
    assert shares[0] < 0.2 < 0.8 < shares[-1]
