"""How often each test of `stimloop analyze` finds an effect in simulated subjects who have none, or one."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.truth.choices import GRID, PAIRS, Chooser, chooser, study
from stimloop.analysis import pairs, ratings, recordings
from stimloop.analysis.options import Options
from stimloop.analysis.run import Run
from stimloop.models.history import History, Observation
from stimloop.models.planner import Planner
from stimloop.models.problem import Envelope, Problem
from stimloop.models.space.axes import Space
from stimloop.models.statistics.groups import GroupModel
from stimloop.models.statistics.preferences import FDR, by_level

TACS = Space(study(GRID, "preference"))
GROUP, PERMUTATIONS, LEVEL = 6, 39, 0.05
RATINGS, TRAINS = 100, 24
CLEAR_PEAK = 3.0  # in log marginal likelihood, above that at the longest length scale

Found = dict[str, list[bool]]

# Each is what `chooser` takes. A leaning of -0.39 presses "second" 65% of the time.
CHOOSERS: dict[str, dict[str, Any]] = {
    "Coin flips": {"keenness": 0},
    "Leaning, 65%": {"keenness": 0, "leaning": lambda share: -0.39},
    "Leaning drifts, 30% to 90%": {"keenness": 0, "leaning": lambda share: 0.5 - 1.8 * share},
    "Repeats half of answers": {"keenness": 0, "habit": 0.5},
    "Leaning, 80%; lower frequency first": {"keenness": 0, "leaning": lambda share: -0.85},
    "**Real**: a dull percept, leaning 65%": {"keenness": 0.3, "leaning": lambda share: -0.39},
}


def chosen(seed: int, name: str) -> History:
    """The default search's pairs."""
    problem, subject = chooser(seed, **CHOOSERS[name])
    assert isinstance(subject, Chooser)
    planner, told = Planner(problem, seed), list[Observation]()
    for number in range(PAIRS):
        pair = planner.propose(History.of(TACS, told), number, Envelope())
        pair = pair[pair[:, 0].argsort()] if name.endswith("first") else pair
        answer = subject.prefer((TACS.params(pair[0]), TACS.params(pair[1])))
        told.append(Observation(pair, problem.response.checked(answer)))
    return History.of(TACS, told)


def preferences(name: str, seeds: range) -> Found:
    """Sessions are costly, so each is used in several groups."""
    runs, rng, rows = [chosen(seed, name) for seed in seeds], np.random.default_rng(seeds.start), []
    for index, run in enumerate(runs):
        drawn = [runs[each] for each in rng.choice(len(runs), 2 * GROUP, replace=False)]
        group, best = GroupModel(TACS, drawn[:GROUP]), Planner(TACS.problem, 0).best(run, Envelope())
        levels = (by_level(TACS, pairs.pooled(drawn[:GROUP]), each, {}, group.stretch) for each in TACS.axes)
        row = {
            "A winner": best is not None and best.low > 0,
            "Model of 1": GroupModel(TACS, [run]).fit(PERMUTATIONS, rng).p <= LEVEL,
            f"Model of {GROUP}": group.fit(PERMUTATIONS, rng).p <= LEVEL,
            "Any star": any((each.q_values() <= FDR).any() for each in levels),
            "Cannot tell": group.confounded,
        }
        if index % 2 == 0:  # the slowest two
            evidence = group.evidence(TACS.axes["phase_deg"])
            row["Phase matters"] = max(evidence) > evidence[-1] + CLEAR_PEAK
            if not name.startswith("**"):
                both = list(zip(drawn[:GROUP], drawn[GROUP:], strict=True))
                row["Montages differ"] = group.difference(both, 19, rng)[1].p <= LEVEL
        rows.append(row)
    return {test: [row[test] for row in rows if test in row] for test in rows[0]}


def wander(rng: np.random.Generator, count: int, carried: float = 0, walk: float = 0, fall: float = 0) -> Any:
    """Noise of sd 1 that carries over, plus a random walk and a steady fall of those sizes by the end."""
    noise = rng.normal(size=count)
    for i in range(1, count):
        noise[i] = carried * noise[i - 1] + (1 - carried**2) ** 0.5 * noise[i]
    return noise + walk * rng.normal(size=count).cumsum() / count**0.5 - fall * np.linspace(0, 1, count)


SERIES: dict[str, dict[str, float]] = {
    "Independent": {},
    "Carry-over of 0.5": {"carried": 0.5},
    "Carry-over of 0.8": {"carried": 0.8},
    "Random walk of 1.5 sd": {"walk": 1.5},
    "Steady fall of 2 sd": {"fall": 2},
    "**Real**: with carry-over of 0.3": {"carried": 0.3},
}


def run_of(problem: Problem, responses: Any) -> Run:
    told = [Observation(np.zeros(1), each) for each in responses]
    return Run("", space := Space(problem), History.of(space, told), list(range(len(told))))


def series(name: str, seeds: range) -> Found:
    """Two runs of ratings follow each other in one sitting. A real search gains 2 points as it learns."""
    rated, real = study({"x": {"low": 0, "high": 1}}, "rating", low=0, high=7), name.startswith("**")
    rows = []
    for rng in map(np.random.default_rng, seeds):
        felt = 3.5 + wander(rng, 2 * RATINGS, **SERIES[name]).reshape(2, -1)
        felt[0] += (2 if real else 0) * (1 - np.exp(-np.arange(RATINGS) / 20))
        (found,) = ratings.comparisons(
            [run_of(rated, each) for each in felt.round().clip(0, 7)], Options(), []
        )
        rows.append(
            {
                "Runs differ": found.differs,
                "Interval leaves out 0": not found.effect_low <= 0 <= found.effect_high,
                "The paper's factor is over 3": found.independent_log_bayes_factor > ratings.CLEAR_FACTOR,
            }
        )
    empty, related = run_of(rated, []), []
    for rng in (np.random.default_rng([seed, each]) for seed in seeds for each in range(5)):  # it is quick
        both = titrated(rng, 2 * wander(rng, TRAINS, **SERIES[name]), 0.008 if real else 0)
        measures = dict(zip(("current_ua", "heart_rate"), both, strict=True))
        (relation,) = recordings.relations(replace(empty, measures=measures))
        related.append(relation.p is not None and relation.p <= LEVEL)
    return {test: [row[test] for row in rows] for test in rows[0]} | {"Heart rate follows current": related}


def titrated(rng: np.random.Generator, noise_bpm: Any, bpm_per_ua: float) -> tuple[Any, Any]:
    """A quick stand-in for the search: it climbs until the fall is 10 bpm, and explores below that."""
    level_ua, rows = 100.0, []
    for noise in noise_bpm:
        current_ua = level_ua * rng.uniform(0.6, 1)
        rows.append((current_ua, change_bpm := noise - bpm_per_ua * current_ua))
        level_ua = float(np.clip(level_ua + 30 * (change_bpm + 10), 100, 2500))
    return tuple(np.transpose(rows))


def table(title: str, names: list[str], measure: Callable[[str], Found]) -> Iterator[str]:
    tests: list[str] = []
    for name in names:
        found = measure(name)
        if not tests:
            tests = list(found)
            yield f"\n| {title} | {' | '.join(tests)} |\n" + "| --- " * (len(tests) + 1) + "|"
        cells = (f"{np.mean(found[test]):.0%}" if test in found else "" for test in tests)
        yield f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["preferences", "series"], help="by default, both")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0, help="tuning uses those from 1000 up")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for part, names in ((preferences, CHOOSERS), (series, SERIES)):
        if args.part in (None, part.__name__):
            for line in table("Subjects", list(names), partial(part, seeds=seeds)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
