"""Runs a study many times against a simulated subject or a table, and scores what it would recommend."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from threading import Lock
from typing import NamedTuple

import joblib
import numpy as np
from msgspec import Struct
from tqdm import tqdm

from stimloop.daemon.study.schema import Study
from stimloop.daemon.study.stimulus import trains_of
from stimloop.hil.subjects.animal import TRAIN_EVERY_S, Animal, Dose
from stimloop.hil.subjects.cortex import ANSWER_S, CortexSubject
from stimloop.hil.subjects.fitted import Fitted
from stimloop.hil.subjects.phosphenes import REFERENCE_UA, PhospheneSubject
from stimloop.hil.subjects.table import Table
from stimloop.hil.waveform import Waveform, render
from stimloop.models.history import Best
from stimloop.models.measures.base import Measure
from stimloop.models.measures.recorded import EvokedSize, HeartRateChange
from stimloop.models.space.axes import Params, Space
from stimloop.service.errors import Refusal, install_hint

CLOSE = 0.2  # of a true threshold: one found this near it is right
CONNECT_S = 10
_ALONE = Lock()  # a run sets its process's thread counts, so a worker's threads must take turns


class Subject(NamedTuple):
    respond: Callable[[Params, int], float | str]  # to a stimulus with this number
    truth: Callable[[Params], float]
    side_effects: Callable[[Params, int], dict[str, float]] = lambda *_: {}
    choose: Callable[[Params, Params, int], str] | None = None  # in a pair with this number
    score: Callable[[Best], float] | None = None  # in place of the truth of the recommendation


class Point(Struct, frozen=True):
    trials: int
    mean: float  # over runs, of the recommendation's true value
    standard_error: float | None
    share_of_best: float | None


class Result(Struct, frozen=True):
    strategy: str
    runs: int
    curve: list[Point]
    measure: str


def simulate(
    study: Study,
    table: Table | Fitted | None,
    *,
    runs: int,
    trials: int,
    seed: int,
    jobs: int,
    dask: str | None = None,
) -> Result:
    """With no table, each run meets a new simulated subject: an animal if the response is recorded."""
    unsimulated = [
        name
        for name, spec in study.side_effects.items()
        if not isinstance(table, Fitted) and (table or not (spec.recorded and study.response.recorded))
    ]
    if study.covariates:
        raise Refusal(f"{min(study.covariates)} cannot be simulated; leave it out of a copy of the study")
    if unsimulated:
        raise Refusal(
            f"{unsimulated[0]} cannot be simulated without data; give --fit and a --table with that column"
        )
    Space(study)  # a strategy given on the command line may not suit the response
    scored = _subject(study, table, seed).score  # which refuses a mismatch before any process starts
    measure = f"Share of thresholds within {CLOSE:.0%}" if scored else "True value of the recommendation"
    marks = sorted({mark for mark in (10, 25, 50, 100, 200, 500, 1000, 2000) if mark < trials} | {trials})
    run, seeds = partial(_run, study, table, marks), range(seed, seed + runs)
    if dask:
        done = _on_cluster(dask, run, seeds)
    else:
        parallel = joblib.Parallel(min(runs, joblib.effective_n_jobs(jobs)), return_as="generator")
        done = parallel(map(joblib.delayed(run), seeds))
    truths = np.array(list(tqdm(done, total=runs, unit="run", desc=study.strategy)))
    means = table.means if table and study.response.goal == "maximize" else np.empty(0)
    # A fit may dip a little below 0 where the responses do not.
    best = (
        float(means.max())
        if len(means) and means.min() >= -0.1 * means.max() * isinstance(table, Fitted)
        else 0
    )
    curve = [
        Point(
            mark,
            float(column.mean()),
            float(column.std(ddof=1) / np.sqrt(runs)) if runs > 1 else None,
            float(column.mean() / best) if best else None,
        )
        for mark, column in zip(marks, truths.T, strict=True)
    ]
    return Result(study.strategy, runs, curve, measure)


def _on_cluster(address: str, run: Callable[[int], list[float]], seeds: range) -> Iterator[list[float]]:
    if not find_spec("distributed"):
        raise Refusal(f"--dask needs an extra; {install_hint('dask')}")
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"no Dask scheduler answers at {address} ({error}); check the address") from None
    with client:
        for future in client.map(partial(_alone, run), seeds, pure=False):
            yield future.result()


def _alone(run: Callable[[int], list[float]], seed: int) -> list[float]:
    with _ALONE:
        return run(seed)


def _subject(study: Study, table: Table | Fitted | None, seed: int) -> Subject:
    if table:
        space, rng = Space(study), np.random.default_rng([seed, 0, 1])
        return Subject(
            lambda params, _: table.respond(space.setting(params), rng),
            lambda params: table.truth(space.setting(params)),
            lambda params, _: {
                name: table.respond(space.setting(params), rng, name)
                for name in study.side_effects
                if isinstance(table, Fitted)
            },
        )
    if study.response.recorded:
        return _animal(study, seed)
    if study.strategy == "bisection" and study.stimulus.waveform != "sine":
        return _thresholds(study, seed)
    response, current = study.response, study.parameters.get("current_ua")
    on_array = current and current.electrodes and study.stimulus.waveform != "sine"
    if response.kind == "detection" or (response.paired and not on_array):
        return _phosphenes(study, seed)
    rated = response.paired or (response.kind, response.low, response.high) == ("rating", 0, 7)
    if not (rated and current and on_array):
        raise Refusal("the simulated subject rates current_ua on electrodes from 0 to 7; else give a --table")
    trains, cortex = trains_of(study), CortexSubject(current.electrodes, seed)

    def felt(params: Params) -> Waveform:
        return render(trains.train(params))

    def rate(params: Params, number: int) -> int:
        return cortex.rate(felt(params), number * (ANSWER_S + study.pacing.after_answer_s))

    def choose(first: Params, second: Params, number: int) -> str:
        lead = rate(first, 2 * number - 1) - rate(second, 2 * number)
        return "first" if lead > 0 else "second" if lead < 0 else "tie"

    return Subject(rate, lambda params: cortex.true_rating(felt(params)), choose=choose)


def _thresholds(study: Study, seed: int) -> Subject:
    """A threshold above the study's range is right if none was found."""
    trains = trains_of(study)
    cortex, top_ua = CortexSubject(trains.driven, seed), trains.levels("current_ua")[-1]

    def is_right(electrode: int, found_ua: float) -> bool:
        strongest = render(trains.train({"electrode": electrode, "current_ua": top_ua}))
        true_ua = top_ua * cortex.threshold_share(electrode, strongest)
        return true_ua > top_ua if found_ua > top_ua else abs(found_ua / true_ua - 1) <= CLOSE

    return Subject(
        lambda params, _: "yes" if cortex.detects(render(trains.train(params))) else "no",
        lambda params: cortex.true_rating(render(trains.train(params))),
        score=lambda best: float(
            np.mean([*map(is_right, best.electrodes or trains.driven, best.thresholds)])
        ),
    )


def _phosphenes(study: Study, seed: int) -> Subject:
    """The truth is the percept's strength, or for a detection the probability of a yes."""
    subject, names = PhospheneSubject(seed), ("frequency_hz", "phase_deg", "current_ua")
    fixed = {name: getattr(study.stimulus, name) for name in names}
    fixed["current_ua"] = fixed["current_ua"] or REFERENCE_UA
    if fixed["phase_deg"] is None and len(study.stimulus.electrodes) > 1:
        fixed["phase_deg"] = 0.0
    if any(name not in names or spec.electrodes for name, spec in study.parameters.items()):
        raise Refusal(f"the simulated subject who sees phosphenes takes one value each of {', '.join(names)}")
    if fixed["frequency_hz"] is None and "frequency_hz" not in study.parameters:
        raise Refusal("the simulated subject needs frequency_hz; search it, or set it in [stimulus]")

    def strength(params: Params) -> float:
        return subject.true_strength(**fixed | params)

    return Subject(
        lambda params, _: subject.detects(strength(params)),
        strength if study.response.paired else lambda params: subject.yes_probability(strength(params)),
        choose=lambda first, second, _: subject.choose(strength(first), strength(second)),
    )


def _animal(study: Study, seed: int) -> Subject:
    """Its responses with no recording in between; an eCAP is the B fibres' wave."""
    trains, animal = trains_of(study), Animal(seed)

    def true(spec: Measure, params: Params) -> float:
        dose = Dose.of(render(trains.train(params)))
        if isinstance(spec, HeartRateChange):
            return animal.true_change_bpm(dose)
        if not isinstance(spec, EvokedSize):
            raise Refusal(f'the simulated animal has no response of kind = "{spec.kind}"; give a --table')
        fibre = "b" if spec.tissue == "nerve" else "larynx"
        size_uv = float(animal.size_uv[fibre]) * animal.recruited(fibre, dose)
        return size_uv / (dose.current_ua or 1) if spec.per_current else size_uv

    def seen(spec: Measure, params: Params, number: int) -> float:
        return true(spec, params) * animal.variation(TRAIN_EVERY_S * number)

    return Subject(
        partial(seen, study.response),
        partial(true, study.response),
        lambda params, number: {
            name: seen(spec, params, number) for name, spec in study.side_effects.items()
        },
    )


def _run(study: Study, table: Table | Fitted | None, marks: list[int], seed: int) -> list[float]:
    from stimloop.models.optimizer import Optimizer  # only the workers need torch

    optimizer, subject, truths = Optimizer(study, seed), _subject(study, table, seed), []
    for number in range(1, marks[-1] + 1):
        if not optimizer.finished:
            trial = optimizer.ask()
            if study.response.paired and subject.choose:
                optimizer.tell(trial, subject.choose(*trial.pair, number))
            else:
                response = subject.respond(trial.params, number)
                optimizer.tell(trial, response, subject.side_effects(trial.params, number))
        if number in marks:
            best = optimizer.best()
            truths.append(subject.score(best) if subject.score else subject.truth(best.params))
    return truths
