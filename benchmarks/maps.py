"""Races the default search against random search, BoTorch and Optuna on recorded maps.

The recordings are read from the folder that STIMLOOP_DATA names. Only the peers' scores are saved.
"""

import argparse
import csv
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy import optimize, stats

from stimloop import Optimizer
from stimloop.models.arrays import Floats
from stimloop.models.measures.base import Measure
from stimloop.models.problem import Parameter, Problem, Stopping
from stimloop.models.space.axes import Params

SAVED = Path(__file__).with_name("maps_saved")
RAT, MONKEY = ("emg1", "emg2", "emg3", "emg4"), ("fcu", "ecr", "op", "fpb")
HUMAN = ("tms1", "tms3", "tms5", "tms7")
MARKS = dict.fromkeys((*RAT, *HUMAN), (25, 50)) | dict.fromkeys((*MONKEY, "ferret"), (16, 32))
PEER_SEEDS, FIRST_POINTS = 10, 5  # as many random first points as in the rat lab's own runs
HALF = 25  # trials, in which to match what a peer does in its whole run
EARLIER_TRIALS, STOP_TRIALS, MARGIN = 50, 100, 0.3


class Map(NamedTuple):
    problem: Problem
    params: list[Params]  # of each setting
    places: Floats  # each setting's coordinates, for the peers
    repeats: Floats | list[Floats]  # a trial draws one of its setting's row
    scores: Floats  # of recommending each setting; 1 is best

    def respond(self, row: int, rng: np.random.Generator) -> float:
        return float(rng.choice(self.repeats[row]))

    def merit(self, response: float) -> float:
        target = self.problem.response.target
        return response if target is None else -abs(response - target)


@cache
def rows_of(name: str) -> list[dict[str, str]]:
    with (Path(os.environ["STIMLOOP_DATA"]) / name).open() as file:
        return list(csv.DictReader(file))


@cache
def cortex(muscle: str) -> Map:
    if muscle in RAT:
        file, site, response = "rat_cortex_5d/rCer1.5.csv", "channel", f"{muscle}_uV"
        names = ["pulse_width_us", "frequency_hz", "train_duration_ms"]
    else:
        file, site, response, names = "monkey_cortex_96ch/cebus1.csv", "electrode", f"{muscle}_au", []
    groups: dict[tuple[int, ...], list[float]] = {}
    for row in rows_of(file):
        key = tuple(int(row[name]) for name in (site, *names, "x_index", "y_index"))
        groups.setdefault(key, []).append(float(row[response]))
    keys, repeats = np.array(list(groups)), np.array(list(groups.values()))
    sites = {key[0]: key[-2:] for key in groups}
    parameters = {
        name: Parameter(values=tuple(np.unique(keys[:, j]).tolist())) for j, name in enumerate(names, 1)
    }
    parameters[site] = Parameter(values=tuple(sites), positions=tuple(sites.values()))
    params = [dict(zip((site, *names), key, strict=False)) for key in groups]
    means = repeats.mean(axis=1)
    return Map(Problem(parameters, Measure()), params, keys[:, 1:] * 1.0, repeats, means / means.max())


@cache
def human(subject: str, day: int) -> Map:
    """One day's TMS map of a hand muscle. Most pulses evoke nothing."""
    groups: dict[tuple[int, ...], list[float]] = {}
    for row in rows_of("human_tms_map_days/trials.csv"):
        if (row["subject"], row["day"]) == (subject, str(day)):
            key = tuple(int(row[name]) for name in ("cell", "x_index", "y_index"))
            groups.setdefault(key, []).append(float(row["mep_uV"]))
    cells, places = [key[0] for key in groups], [key[1:] for key in groups]
    problem = Problem({"cell": Parameter(values=tuple(cells), positions=tuple(places))}, Measure(low=0))
    repeats = [np.array(each) for each in groups.values()]
    means = np.array([each.mean() for each in repeats])
    return Map(
        problem, [{"cell": each} for each in cells], 1.0 * np.array(places), repeats, means / means.max()
    )


def ferret(seed: int) -> Map:
    """One recruitment curve. Between two recorded currents a trial replays either, the nearer more often."""
    curves: dict[tuple[str, ...], list[tuple[float, float]]] = {}
    for row in rows_of("ferret_vagus_recruitment/trials.csv"):
        curve = curves.setdefault((row["animal"], row["contact_pair"], row["pulse_width_us"]), [(20.0, 0.0)])
        curve.append((float(row["current_uA"]), float(row["responding_channels_count"])))
    recorded_ua, counts = np.array(sorted(list(curves.values())[seed * 7 % len(curves)])).T
    currents_ua, logs = np.arange(20, 3001, 20), np.log(recorded_ua)
    logs += 1e-9 * np.arange(len(logs))  # keeps repeats of one current apart
    between = np.interp(np.log(currents_ua), logs, np.arange(len(logs)))
    repeats = counts[(between[:, None] + np.arange(0.025, 1, 0.05)).astype(int)]
    rising = optimize.isotonic_regression(repeats.mean(axis=1)).x
    half = float(rising[-1] / 2)
    ratios = currents_ua / currents_ua[np.argmax(rising >= half)]
    problem = Problem({"current_ua": Parameter(20, 3000, 20)}, Measure(goal="target", target=half))
    params = [{"current_ua": each} for each in currents_ua.tolist()]
    return Map(problem, params, np.log(currents_ua)[:, None], repeats, np.minimum(ratios, 1 / ratios))


def load(name: str, seed: int) -> Map:
    if name in HUMAN:
        return human(name.removeprefix("tms"), 1 + seed % 3)
    return ferret(seed) if name == "ferret" else cortex(name)


def search(subject: Map, optimizer: Optimizer, seed: int, trials: int) -> Iterator[tuple[Params, float]]:
    rng = np.random.default_rng([seed, 7])
    for _ in range(trials):
        trial = optimizer.ask()
        optimizer.tell(trial, response := subject.respond(subject.params.index(trial.params), rng))
        yield trial.params, response


def ours(
    subject: Map, seed: int, marks: tuple[int, ...], strategy: str = "default", earlier: tuple = ()
) -> Floats:
    """At each mark, the recommendation's score, and whether its interval held its true mean."""
    optimizer, found = Optimizer(replace(subject.problem, strategy=strategy), seed, earlier), []
    for count, _ in enumerate(search(subject, optimizer, seed, marks[-1]), 1):
        if count in marks:
            best = optimizer.best()
            row = subject.params.index(best.params)
            found.append((subject.scores[row], best.low <= subject.repeats[row].mean() <= best.high))
    return np.array(found).T


def peer(name: str, subject: Map, seed: int, marks: tuple[int, ...]) -> list[float]:
    """Either peer recommends the tried setting with the best posterior mean in BoTorch's default GP."""
    import optuna
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    units = (subject.places - subject.places.min(axis=0)) / np.ptp(subject.places, axis=0)
    points, rng = torch.tensor(units), np.random.default_rng([seed, 7])
    # Optuna takes each coordinate's rank. Where the array has no electrode, the nearest is used.
    ranks = stats.rankdata(units, "dense", axis=0) - 1
    ranges = {str(j): optuna.distributions.IntDistribution(0, int(top)) for j, top in enumerate(ranks.max(0))}
    if subject.problem.response.target is not None:
        ranks, ranges = ranks + 1, {"0": optuna.distributions.IntDistribution(1, len(ranks), log=True)}
    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=FIRST_POINTS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    rows, merits, scores = [], [], []
    for count in range(marks[-1] + 1):
        if count in marks or (name == "botorch" and count >= FIRST_POINTS):
            model = SingleTaskGP(points[rows], torch.tensor(merits).double()[:, None])
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            means = model.posterior(points[rows]).mean.detach()
        if count in marks:
            scores.append(round(float(subject.scores[rows[int(means.argmax())]]), 3))
        trial = study.ask(ranges) if name == "optuna" else None
        if trial:
            rows.append(int(np.square(ranks - [trial.params[j] for j in ranges]).sum(axis=1).argmin()))
        elif count < FIRST_POINTS:
            rows.append(int(rng.integers(len(points))))
        else:
            with torch.no_grad():  # every setting is scored, so the maximum is exact
                rows.append(int(LogExpectedImprovement(model, means.max())(points[:, None]).argmax()))
        merits.append(subject.merit(subject.respond(rows[-1], rng)))
        if trial:
            study.tell(trial, merits[-1])
    return scores


def saved(name: str, map_name: str, fill: bool) -> Floats:
    """A peer's scores, one row a seed. With `fill`, the seeds that are missing are run first."""
    path = SAVED / f"{name}-{map_name}.json"
    versions = {each: version(each) for each in ("botorch", "gpytorch", "optuna", "torch")} if fill else {}
    kept = json.loads(path.read_text()) if path.exists() else {"versions": versions, "scores": []}
    for seed in range(len(kept["scores"]), PEER_SEEDS if fill else 0):
        kept["scores"].append(peer(name, load(map_name, seed), seed, MARKS[map_name]))
        path.write_text(json.dumps(kept) + "\n")
    return np.array(kept["scores"])


def show(label: str, scores: Floats, more: str = "") -> None:
    """Means, and half the width of their 95% intervals over seeds."""
    if len(scores) > 1:
        halves = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
        cells = [f"{mean:.2f} ± {half:.2f}" for mean, half in zip(scores.mean(axis=0), halves, strict=True)]
        print(f"  {label:<16}{len(scores):>3} seeds   {'   '.join(cells)}   {more}", flush=True)


def race(name: str, seeds: range) -> None:
    print(f"{name}, at {MARKS[name]} trials")
    runs = np.array([ours(load(name, seed), seed, MARKS[name]) for seed in seeds])
    show("default", runs[:, 0], f"intervals held {runs[:, 1].mean():.0%}")
    if len(seeds) > PEER_SEEDS:
        show("default", runs[:PEER_SEEDS, 0])
    if name in MONKEY:
        show(f"default at {HALF}", np.array([ours(load(name, seed), seed, (HALF,))[0] for seed in seeds]))
    show("random", np.array([ours(load(name, s), s, MARKS[name], "random")[0] for s in seeds[:PEER_SEEDS]]))
    for each in ("botorch", "optuna"):
        show(each, saved(each, name, fill=False))


def warm(name: str, seeds: range) -> None:
    subject, marks = cortex(name), (8, MARKS[name][0])
    muscles = RAT if name in RAT else MONKEY
    other = muscles[muscles.index(name) - 1]
    print(f"{name} after an earlier session, at {marks} trials")

    def session(muscle: str, seed: int) -> list[tuple[Params, float]]:
        source, seed = cortex(muscle), seed + 10_000
        return list(search(source, Optimizer(source.problem, seed), seed, EARLIER_TRIALS))

    def shuffled(seed: int) -> list[tuple[Params, float]]:
        """The same muscle, with its map dealt out afresh over the settings."""
        source = subject._replace(repeats=np.random.default_rng(seed).permutation(subject.repeats))
        return list(search(source, Optimizer(source.problem, seed + 10_000), seed, EARLIER_TRIALS))

    starts: dict[str, Callable[[int], tuple]] = {
        "none": lambda seed: (),
        "same muscle": lambda seed: (session(name, seed),),
        other: lambda seed: (session(other, seed),),
        "shuffled": lambda seed: (shuffled(seed),),
    }
    for label, start in starts.items():
        show(label, np.array([ours(subject, seed, marks, earlier=start(seed))[0] for seed in seeds]))


def stops(name: str, seeds: range) -> None:
    """How often the claim of `[stopping] within` is true, for a margin of a share of the best mean."""
    subject, ends, shifted = cortex(name), [], []
    rule = Stopping(within=float(subject.repeats.mean(axis=1).max()) * MARGIN)
    for seed in seeds:
        optimizer = Optimizer(replace(subject.problem, stopping=rule), seed)
        for count, _ in enumerate(search(subject, optimizer, seed, STOP_TRIALS), 1):
            if count >= 25 and count % 5 == 0:
                shifted.append("SHIFTED" in "".join(optimizer.best().notes))
            if optimizer.finished:
                ends.append(
                    (count, subject.scores[subject.params.index(optimizer.best().params)] >= 1 - MARGIN)
                )
                break
    print(
        f"{name}: {len(ends)} of {len(seeds)} stopped, {sum(true for _, true in ends)} of them rightly, at "
        f"{sorted(count for count, _ in ends)}; SHIFTED at {sum(shifted)} of {len(shifted)} looks",
        flush=True,
    )


def timing() -> None:
    """On six continuous parameters and a noisy peak, with `prepare` between the question and the answer."""
    problem = Problem({name: Parameter(0, 1) for name in "abcdef"}, Measure())
    for count in (230, 2300):
        optimizer, rng, steps_s = Optimizer(problem), np.random.default_rng(0), []

        def respond(params: Params, rng: np.random.Generator = rng) -> float:
            return float(np.exp(-sum((each - 0.6) ** 2 for each in params.values())) + rng.normal(0, 0.1))

        for row in rng.random((count - 20, 6)).tolist():
            optimizer.add(params := dict(zip(problem.parameters, row, strict=True)), respond(params))
        trial = optimizer.ask()
        for _ in range(20):
            began_s = time.perf_counter()
            optimizer.prepare()
            answered_s = time.perf_counter()
            optimizer.tell(trial, respond(trial.params))
            trial = optimizer.ask()
            steps_s.append((answered_s - began_s, time.perf_counter() - answered_s))
        (learn_s, answer_s), (most_learn_s, most_answer_s) = np.percentile(steps_s, [50, 100], axis=0)
        print(
            f"{count} trials: answer to proposal {1e3 * answer_s:.1f} ms (most {1e3 * most_answer_s:.1f}), "
            f"prepare {learn_s:.2f} s (most {most_learn_s:.2f})"
        )


def peers(name: str, seeds: range) -> None:
    for each in ("botorch", "optuna"):
        show(f"{each} {name}", saved(each, name, fill=True))


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (race, warm, stops, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=[*tasks, "timing"], default="race")
    parser.add_argument("--maps", nargs="+", choices=MARKS, default=list(MARKS))
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    if options.task == "timing":
        timing()
    for map_name in options.maps if options.task in tasks else ():
        if map_name in (*RAT, *MONKEY) or options.task in ("race", "peers"):  # the rest need `cortex`
            tasks[options.task](map_name, range(options.seeds))
