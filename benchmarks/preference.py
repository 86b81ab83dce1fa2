"""Search by preferences, against the tACS paper's method, BoTorch and AEPsych."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch

from benchmarks.preference_matched import matched_model
from benchmarks.preference_tasks import PAIRS, TASKS, Task, saved_path
from stimloop import Optimizer, Study
from stimloop.models.arrays import Floats
from stimloop.models.search.duels import OPENERS, Duels
from stimloop.models.search.pair_values import best_options
from stimloop.models.space.axes import Space

RUNS = {"phosphenes": 100, "gait": 30}
MARKS = (3, 5, 8, 10, 15, 20)
PEERS = ("botorch", "aepsych")


def study_of(task: Task, strategy: str = "default") -> Study:
    plain = {"parameters": task.parameters, "response": {"kind": "preference"}, "strategy": strategy}
    return msgspec.convert(plain, Study)


def ours(strategy: str, task: Task, waits_s: list[float] | None = None) -> Iterator[int]:
    optimizer = Optimizer(study_of(task, strategy), task.seed)
    trial = optimizer.ask()
    for _ in range(PAIRS):
        answer = task.answer(*(task.options.index(tuple(each.values())) for each in trial.pair))
        start_s = time.perf_counter()
        optimizer.tell(trial, answer)
        trial = optimizer.ask()
        if waits_s is not None:
            waits_s.append(time.perf_counter() - start_s)
        yield task.options.index(tuple(optimizer.best().params.values()))


def matched(task: Task) -> Iterator[int]:
    """PairwiseGP with our features, kernel and kind of first pair, and EUBO over every pair."""
    space, rng = Space(study_of(task)), np.random.default_rng(task.seed)
    prior = Duels(space, task.seed).prior
    stimuli = rng.permutation(space.distinct(np.array(task.options, dtype=float)))
    numbers = [task.options.index(tuple(each)) for each in stimuli]
    points, duels = prior.points(stimuli), []
    a, b = divmod(
        int(torch.cdist(*[torch.tensor(points[:OPENERS] / prior.hyper.lengths)] * 2).argmax()), OPENERS
    )
    for _ in range(PAIRS):
        a, b = rng.permutation([a, b])
        duels += {"first": [(a, b)], "second": [(b, a)], "tie": [(a, b), (b, a)]}[
            task.answer(numbers[a], numbers[b])
        ]
        mean, covariance = matched_model(points, duels, prior.hyper)
        a, b = best_options(mean, covariance, 1)[0]
        yield numbers[mean.argmax()]


def losses(name: str, seeds: range) -> dict[str, Floats]:
    """For each method, a row for each seed and a column for each pair."""
    methods = {each: partial(ours, each) for each in ("default", "brochu", "random")}
    picks = {
        label: [list(method(TASKS[name](seed))) for seed in seeds]
        for label, method in (methods | {"botorch, our priors": matched}).items()
    }
    for peer in PEERS:
        versions, *saved = map(json.loads, saved_path(peer, name).read_text().splitlines())
        if len(saved) >= seeds.stop:
            picks[f"{peer} {versions[peer]}"] = saved[seeds.start : seeds.stop]
    return {
        label: np.array([TASKS[name](seed).losses[row] for seed, row in zip(seeds, rows, strict=True)])
        for label, rows in picks.items()
    }


def spread(values: Floats, digits: int) -> str:
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1) / np.sqrt(len(values)):.{digits}f}"


def report(name: str, seeds: range) -> None:
    results = losses(name, seeds)
    if name == "phosphenes":
        print(f"Mean regret of {len(seeds)} simulated subjects after each number of pairs")
    else:
        print(
            f"Share of {len(seeds)} replays that pick a top-three gait; duels until first, and until for good"
        )
    print(" " * 20, *(f"{mark:>13}" for mark in MARKS))
    for label, rows in results.items():
        marked = rows[:, np.subtract(MARKS, 1)].T
        if name == "phosphenes":
            cells = [spread(each, 3) for each in marked]
        else:  # a replay that never gets there counts one more than it had
            first = 1 + np.minimum.accumulate(rows, axis=1).sum(axis=1)
            lasting = 1 + np.maximum.accumulate(rows[:, ::-1], axis=1).sum(axis=1)
            cells = [*(f"{1 - each.mean():.0%}" for each in marked), spread(first, 1), spread(lasting, 1)]
        print(f"{label:<20}", *(f"{cell:>13}" for cell in cells))


def timing() -> None:
    waits_s: list[float] = []
    for seed in range(20):
        list(ours("default", TASKS["phosphenes"](seed), waits_s))
    median_ms, slow_ms = 1000 * np.percentile(waits_s, [50, 99])
    print(f"Answer to next pair on 26 × 12: median {median_ms:.1f} ms, 99th percentile {slow_ms:.1f} ms")


def rerun_peers(venv: Path, names: list[str]) -> None:
    """AEPsych pins an older BoTorch, so it gets an environment of its own."""
    python = str(venv.absolute() / "bin/python")
    if not Path(python).exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "torch==2.13.0", "aepsych==0.8.0"], check=True)
    for name in names:
        for peer, interpreter in zip(PEERS, (sys.executable, python), strict=True):
            saved_path(peer, name).unlink(missing_ok=True)
            command = interpreter, "-m", "benchmarks.preference_peers", peer, name, str(RUNS[name])
            subprocess.run(command, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*TASKS, "timing"], help="by default, both tasks")
    parser.add_argument("--first-seed", type=int, default=0, help="tuning used 1000 and up")
    parser.add_argument("--runs", type=int, help="a stock peer is left out if it has too few saved")
    parser.add_argument("--rerun-peers", type=Path, metavar="VENV", help="where to install AEPsych")
    args = parser.parse_args()
    if args.part == "timing":
        return timing()
    names = [args.part] if args.part else list(TASKS)
    if "gait" in names and "STIMLOOP_DATA" not in os.environ:
        parser.error("the gait task needs STIMLOOP_DATA, the folder that holds human_pairwise_gait")
    if args.rerun_peers:
        rerun_peers(args.rerun_peers, names)
    torch.set_num_threads(1)
    for name in names:
        report(name, range(args.first_seed, args.first_seed + (args.runs or RUNS[name])))


if __name__ == "__main__":
    main()
