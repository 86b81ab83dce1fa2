"""Targets, side effects, covariates and the OBOES study's methods, through the Python API."""

import msgspec
import numpy as np
import pytest

from stimloop import Optimizer, Study
from stimloop.hil.subjects.animal import Animal, Dose
from stimloop.models.measures.answered import Rating
from stimloop.models.measures.base import Measure
from stimloop.models.problem import Covariate, Parameter, Stopping

replace = msgspec.structs.replace
CURRENT = {"current_ua": Parameter(100, 2500, 50)}


@pytest.fixture
def study(examples):
    return Study.load(examples / "vagus/study.toml")


def change(animal, params):
    params = {"pulse_width_us": 260, "train_duration_ms": 5000, "electrode": 1} | params
    duration_s = params["train_duration_ms"] / 1000
    dose = Dose(
        params["current_ua"],
        params["pulse_width_us"],
        params["frequency_hz"],
        duration_s,
        params["electrode"],
    )
    return animal.true_change_bpm(dose)


def titrate(study, seed, count):
    optimizer, animal, seen = Optimizer(study, seed), Animal(seed), []
    for number in range(count):
        trial = optimizer.ask()
        seen.append((trial.params, change(animal, trial.params) * animal.variation(40 * number)))
        optimizer.tell(trial, seen[-1][1])
    return optimizer, animal, seen


@pytest.mark.parametrize("seed", range(4))
def test_the_default_comes_from_below_and_finds_a_spread_curve_with_its_least_charge(study, seed):
    optimizer, animal, seen = titrate(study, seed, 16)
    curve = optimizer.on_target(10)
    assert seen[0][0] == {"current_ua": 100, "frequency_hz": 2}
    assert min(fall for _, fall in seen) > -20
    assert np.mean([abs(change(animal, point.params) + 10) for point in curve]) < 2.5
    assert np.ptp([point.params["frequency_hz"] for point in curve]) >= 10
    charges = [np.prod(list(point.params.values())) for point in curve if point.within_reach]
    assert np.prod(list(optimizer.best().params.values())) == min(charges)


def test_current_width_frequency_duration_and_electrode_together(study):
    more = {
        "pulse_width_us": Parameter(130, 500, 10),
        "train_duration_ms": Parameter(2000, 5000, 500),
        "electrode": Parameter(values=(1, 2, 3)),
    }
    wide = Study(study.parameters | more, study.response)
    optimizer, animal, seen = titrate(wide, 1, 40)
    assert min(fall for _, fall in seen) > -20
    assert change(animal, optimizer.best().params) == pytest.approx(-10, abs=3)


def test_the_papers_method_starts_at_both_corners_and_finds_the_curve(study):
    optimizer, animal, seen = titrate(replace(study, strategy="oboes"), 0, 16)
    assert [list(params.values()) for params, _ in seen[:2]] == [[100, 2], [2500, 20]]
    assert np.mean([abs(change(animal, point.params) + 10) for point in optimizer.on_target(10)]) < 3


@pytest.mark.parametrize(("goal", "factor"), [("maximize", 4), ("minimize", 4), ("target", 2)])
def test_the_papers_acquisition_is_the_confidence_bound(goal, factor):
    response = Measure(goal=goal, target=0.5 if goal == "target" else None)
    optimizer = Optimizer(Study({"x": Parameter(0, 30, 1)}, response, strategy="oboes"))
    for x in (0, 4, 9, 21, 30):
        optimizer.add({"x": x}, np.sin(x / 5))
    belief = optimizer._planner.search.belief(optimizer._history())
    pool = belief.pool(np.arange(31.0)[:, None])
    mean, sd = belief.scale.value(belief.mean(pool)), pool.sd * np.sin(np.array([0, 4, 9, 21, 30]) / 5).std()
    bound = {
        "maximize": -(mean + factor * sd),
        "minimize": mean - factor * sd,
        "target": abs(mean - 0.5) - factor * sd,
    }
    assert optimizer.ask().params["x"] == bound[goal].argmin()


def test_the_grid_is_whole_at_4_9_and_25_trials(study):
    _, _, seen = titrate(replace(study, strategy="grid"), 0, 25)
    for side in (2, 3, 5):
        tried = {tuple(params.values()) for params, _ in seen[: side**2]}
        assert (len(tried), *(len(set(values)) for values in zip(*tried, strict=True))) == (
            side**2,
            side,
            side,
        )


def test_a_side_effect_holds_back_a_search_for_the_most():
    pain = Rating(0, 10, max=5)
    optimizer, worst = Optimizer(Study(CURRENT, Measure(), side_effects={"pain": pain})), 0
    for _ in range(20):
        trial = optimizer.ask()
        felt = min(10, round((trial.params["current_ua"] / 550) ** 2))
        worst = max(worst, felt)
        optimizer.tell(trial, trial.params["current_ua"], side_effects={"pain": felt})
    assert worst <= 5
    assert 950 <= optimizer.best().params["current_ua"] <= 1250
    with pytest.raises(ValueError, match="pain"):
        optimizer.tell(optimizer.ask(), 1)


def test_a_weakest_setting_that_already_passes_a_limit_ends_the_climb():
    optimizer = Optimizer(Study(CURRENT, Measure(), side_effects={"pain": Measure(max=5)}))
    optimizer.tell(optimizer.ask(), 1, side_effects={"pain": 8})
    with pytest.raises(ValueError, match="even the weakest"):
        optimizer.ask()


def test_a_covariate_is_told_apart_from_the_stimulus():
    study = Study({"x": Parameter(0, 10, 1)}, Measure(), covariates={"depth": Covariate(0, 1)})
    optimizer, rng = Optimizer(study), np.random.default_rng(0)
    for x in [*range(11)] * 3:
        depth = np.clip(rng.normal(x / 10, 0.25), 0, 1)  # it deepens along with x, and hides the optimum
        optimizer.add({"x": x}, -((x - 3) ** 2) / 10 + 12 * depth, covariates={"depth": depth})
    assert optimizer.best().params["x"] in (2, 3, 4)


def test_the_search_stops_when_the_curve_is_certain_enough(study):
    for most_sd, stops in ((3, True), (0.05, False)):
        optimizer, _, _ = titrate(replace(study, stopping=Stopping(max_sd=most_sd)), 0, 24)
        assert bool(optimizer.finished) == stops
