"""The group model of ten simulated subjects: the time of 1,000 permutations."""

import time
from pathlib import Path

import numpy as np

from stimloop import Optimizer, Study
from stimloop.analysis.pairs import progress
from stimloop.hil.subjects.phosphenes import PhospheneSubject
from stimloop.models.history import History, Observation
from stimloop.models.space.axes import Space
from stimloop.models.statistics.groups import GroupModel

STUDY = Study.load(Path(__file__).parents[1] / "examples/tacs/study.toml")
SPACE = Space(STUDY)
SUBJECTS, PAIRS, PERMUTATIONS = 10, 20, 1000


def session(seed: int) -> History:
    optimizer, subject, told = Optimizer(STUDY, seed), PhospheneSubject(seed), []
    for _ in range(PAIRS):
        trial = optimizer.ask()
        optimizer.tell(trial, answer := subject.prefer(trial.pair))
        told.append(Observation(np.array([*map(SPACE.setting, trial.pair)]), STUDY.response.checked(answer)))
    return History.of(SPACE, told)


def timing() -> None:
    both = [[session(seed + other) for other in (0, 100)] for seed in range(SUBJECTS)]
    rng, start = np.random.default_rng(0), time.perf_counter()
    model = GroupModel(SPACE, [first for first, _ in both])
    test = model.fit(PERMUTATIONS, rng, progress("permuting answers"))
    print(f"{len(test.null)} permutations of answers: {time.perf_counter() - start:.2f} s, p = {test.p:.3g}")
    start = time.perf_counter()
    _, test = model.difference(both, PERMUTATIONS, rng, progress("swapping montages"))
    print(f"{len(test.null)} swaps of montages: {time.perf_counter() - start:.2f} s, p = {test.p:.3g}")


if __name__ == "__main__":
    timing()
