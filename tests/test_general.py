"""The general default: its scale, warm start, trade-off, warning of a shift and stopping rule."""

import math

import numpy as np
import pytest

from stimloop import Optimizer, Study
from stimloop.models.measures.base import Measure
from stimloop.models.problem import Parameter, Stopping
from stimloop.models.search import general

PLANE = dict.fromkeys("xy", Parameter(0, 20, 1, strength=False))
DOSES = {"current_ua": Parameter(10, 100, 10), "width_us": Parameter(100, 400, 100)}
VALUE = Measure()


def peak(params, x=15, y=6):
    return math.exp(-((params["x"] - x) ** 2 + (params["y"] - y) ** 2) / 18)


def run(optimizer, respond, count, *, prepare=False):
    trials = []
    for _ in range(count):
        trials.append(optimizer.ask())
        if prepare:
            optimizer.prepare()
        optimizer.tell(trials[-1], respond(trials[-1].params))
    return [trial.params for trial in trials]


def survey(respond, count, seed=0):
    rows = np.random.default_rng(seed).integers(21, size=(count, 2)).tolist()
    return [(params := {"x": x, "y": y}, respond(params)) for x, y in rows]


def told(trials, study=None):
    optimizer = Optimizer(study or Study(PLANE, VALUE))
    for params, response in trials:
        optimizer.add(params, response)
    return optimizer


def growing(seed):
    rng = np.random.default_rng(seed)
    return lambda params: (0.05 + peak(params)) * rng.lognormal(-0.045, 0.3)


def test_noise_is_reported_as_growing_only_where_it_grows():
    rng = np.random.default_rng(0)
    top = [{"x": 15, "y": 6}] * 10
    for respond, sd in ((growing(0), 0.3), (lambda params: peak(params) + rng.normal(0, 0.06), 0.06)):
        best = told(survey(respond, 80) + [(each, respond(each)) for each in top]).best()
        assert best.noise_sd == pytest.approx(sd, rel=0.4)
        assert best.low < 1.02 < best.high


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e4, 0), (1, 1000), (1, -1000)])
def test_a_warped_and_warm_search_is_the_same_in_any_units(unit, offset):
    def search(unit, offset):
        respond = growing(1)
        earlier = survey(lambda params: unit * respond(params) + offset, 12)
        optimizer = Optimizer(Study(PLANE, VALUE), 0, [earlier])
        tried = run(optimizer, lambda params: unit * respond(params) + offset, 12)
        assert isinstance(optimizer._planner.search.belief(optimizer._history()).scale, general.Warped)
        return tried, pytest.approx((optimizer.best().mean - offset) / unit)

    (plain, mean), (changed, same) = search(1, 0), search(unit, offset)
    assert (changed, same.expected) == (plain, mean)


@pytest.mark.parametrize("most_bounded", [400, 6])
@pytest.mark.parametrize("step", [1, 0.1])
def test_prepare_changes_no_warm_result(monkeypatch, most_bounded, step):
    monkeypatch.setattr(general, "MOST_BOUNDED", most_bounded)
    study = Study(dict.fromkeys("xy", Parameter(0, 20, step, strength=False)), VALUE)
    earlier = [survey(peak, 8), survey(peak, 2, seed=1)]
    plain, prepared = (run(Optimizer(study, 1, earlier), growing(1), 10, prepare=each) for each in (0, 1))
    assert plain == prepared


def test_a_like_session_saves_trials_and_an_unlike_one_is_overruled():
    def found(earlier, count):
        optimizers = [Optimizer(Study(PLANE, VALUE), seed, earlier) for seed in range(3)]
        for seed, optimizer in enumerate(optimizers):
            run(optimizer, growing(seed), count)
        return np.mean([peak(optimizer.best().params) for optimizer in optimizers])

    assert found([survey(peak, 60)], 7) > max(0.8, found([], 7) + 0.2)
    assert found([survey(lambda params: peak(params, 4, 16), 60)], 25) > 0.8


def test_an_earlier_session_does_not_raise_the_climb():
    earlier = [({"current_ua": each, "width_us": 400}, each) for each in range(10, 101, 10)]
    optimizer = Optimizer(Study(DOSES, VALUE), 0, [earlier])
    currents = [10] + [each["current_ua"] for each in run(optimizer, lambda each: each["current_ua"], 8)]
    assert np.diff(np.maximum.accumulate(currents)).max() <= 90 / 4


@pytest.mark.parametrize("sign", [1, -1])
def test_the_trade_off_rises_in_charge_and_the_thriftiest_is_where_the_response_levels(sign):
    study = Study({"current_ua": DOSES["current_ua"]}, Measure(goal=("minimize", "maximize")[sign > 0]))
    currents, thriftiest, chosen = [*range(10, 101, 10)] * 4, [], []
    for rng in map(np.random.default_rng, range(5)):
        trials = [({"current_ua": c}, sign * (min(c, 40) + c / 200 + rng.normal(0, 2))) for c in currents]
        best = told(trials, study).best()
        assert np.all(np.diff([each.params["current_ua"] for each in best.trade_off]) > 0)
        assert np.all(np.diff([sign * each.mean for each in best.trade_off]) > 0)
        assert (best.trade_off[0].params, best.trade_off[-1].params) == ({"current_ua": 10}, best.params)
        thriftiest.append(best.thriftiest.params["current_ua"])
        chosen.append(best.params["current_ua"])
    assert 40 <= np.median(thriftiest) <= 60 < np.median(chosen)


@pytest.mark.parametrize(("step", "word"), [(0.5, "higher"), (-0.5, "lower")])
def test_a_step_in_the_response_is_named(step, word):
    rng = np.random.default_rng(0)
    trials = survey(lambda params: peak(params) + rng.normal(0, 0.1), 62)
    notes = told(trials[:50] + [(params, value + step) for params, value in trials[50:]]).best().notes
    assert any(("SHIFTED" in note and word in note) or "CHANGED" in note for note in notes)


def test_a_steady_subject_is_rarely_said_to_have_shifted():
    warned = 0
    for seed in range(3):
        optimizer, respond = Optimizer(Study(PLANE, VALUE), seed), growing(seed)
        run(optimizer, respond, 24)
        for _ in range(20):
            run(optimizer, respond, 1)
            warned += "SHIFTED" in "".join(optimizer.best().notes)
    assert warned <= 1


def test_the_stopping_rule_waits_for_its_claim_to_be_true():
    def stop(within, seed):
        optimizer = Optimizer(Study(PLANE, VALUE, stopping=Stopping(within=within)), seed)
        rng = np.random.default_rng(seed)
        for count in range(1, 61):
            run(optimizer, lambda params: peak(params) + rng.normal(0, 0.05), 1)
            if optimizer.finished:
                assert f"nothing beats this by over {within}" in optimizer.finished
                return count, 1 - peak(optimizer.best().params) <= within
        return None

    ends = [stop(0.2, seed) for seed in range(5)]
    assert all(end and end[1] for end in ends), ends
    assert (stop(0.001, 0) or (math.inf,))[0] > ends[0][0]
