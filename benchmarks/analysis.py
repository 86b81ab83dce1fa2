"""The group model of ten simulated subjects: the time of 1,000 permutations, and the tests' error rates."""

import argparse
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

from stimloop import Optimizer, Study
from stimloop.analysis.pairs import progress
from stimloop.hil.subjects.phosphenes import PhospheneSubject
from stimloop.models.history import History, Observation
from stimloop.models.space.axes import Space
from stimloop.models.statistics.groups import GroupModel, pooled
from stimloop.models.statistics.preferences import FDR, by_level

STUDY = Study.load(Path(__file__).parents[1] / "examples/tacs/study.toml")
SPACE = Space(STUDY)
SUBJECTS, PAIRS, PERMUTATIONS = 10, 20, 1000
GUESSERS = 300


def session(seed: int, guessing: bool) -> History:
    optimizer, subject, coin = (
        Optimizer(STUDY, seed),
        PhospheneSubject(seed),
        np.random.default_rng([seed, 9]),
    )
    told = []
    for _ in range(PAIRS):
        trial = optimizer.ask()
        felt = subject.prefer(trial.pair)
        optimizer.tell(trial, answer := ["first", "second"][coin.integers(2)] if guessing else felt)
        told.append(Observation(np.array([*map(SPACE.setting, trial.pair)]), STUDY.response.checked(answer)))
    return History.of(SPACE, told)


def timing() -> None:
    both = [[session(seed + other, False) for other in (0, 100)] for seed in range(SUBJECTS)]
    rng, start = np.random.default_rng(0), time.perf_counter()
    model = GroupModel(SPACE, pooled([first for first, _ in both]))
    test = model.fit(PERMUTATIONS, rng, progress("permuting answers"))
    print(f"{len(test.null)} permutations of answers: {time.perf_counter() - start:.2f} s, p = {test.p:.3g}")
    start = time.perf_counter()
    _, test = model.difference(both, PERMUTATIONS, rng, progress("swapping montages"))
    print(f"{len(test.null)} swaps of montages: {time.perf_counter() - start:.2f} s, p = {test.p:.3g}")


def error_rates() -> None:
    guessers, rng = (
        [session(seed, True) for seed in tqdm(range(GUESSERS), disable=None)],
        np.random.default_rng(0),
    )
    for size in (1, 2, 3, 10):
        rows = []
        for first in range(GUESSERS):
            others = rng.choice(np.delete(np.arange(GUESSERS), first), size - 1, replace=False)
            history = pooled([guessers[each] for each in (first, *others)])
            found = (by_level(SPACE, history, "phase_deg", {}).q_values() <= FDR).any()
            rows.append((GroupModel(SPACE, history).fit(99, rng).p <= 0.05, found))
        model, levels = np.mean(rows, axis=0)
        print(
            f"{size} guessing: the group model has p ≤ 0.05 in {model:.1%}; a phase is found in {levels:.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--null", action="store_true", help="the error rates, when the search meets coin flips"
    )
    (error_rates if parser.parse_args().null else timing)()
