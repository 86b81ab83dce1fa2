"""The preference benchmark's two tasks. They need only NumPy, so that a peer's own Python can load them."""

import csv
import os
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stimloop.hil.subjects.phosphenes import PhospheneSubject
from stimloop.models.arrays import Floats

PAIRS = 20
FREQUENCIES_HZ = [*range(10), 11, 12, 14, 16, 19, 22, 26, 30, 35, 41, 47, 55, 64, 74, 86, 100]
PHASES_DEG = list(range(0, 360, 30))
GAIT_BOUNDS = {"x1_au": (0.1, 0.4), "x2_au": (0.001, 3.0), "x3_au": (0.0, 0.1)}


class Task(NamedTuple):
    """Options are known by their number."""

    seed: int
    parameters: dict[str, Any]  # as in a study file
    options: list[tuple[int, ...]]  # each one's values
    points: Floats  # each one's place in the unit cube, for the peers
    answer: Callable[[int, int], str]
    losses: Floats  # of recommending each


def phosphenes(seed: int) -> Task:
    """The loss is regret: the share of the grid's greatest strength that is missed."""
    subject, options = PhospheneSubject(seed), list(product(FREQUENCIES_HZ, PHASES_DEG))
    strengths = np.array([subject.true_strength(*option) for option in options])
    return Task(
        seed,
        {
            "frequency_hz": {"values": FREQUENCIES_HZ, "scale": "log"},
            "phase_deg": {"values": PHASES_DEG, "period": 360},
        },
        list(options),
        np.array(list(product(np.linspace(0, 1, len(FREQUENCIES_HZ)), np.linspace(0, 1, len(PHASES_DEG))))),
        lambda a, b: subject.choose(strengths[a], strengths[b]),
        1 - strengths / strengths.max(),
    )


def gait(seed: int) -> Task:
    """The loss is 0 for the three gaits that won most duels, and otherwise 1."""

    def rows(name: str) -> list[dict[str, str]]:
        path = Path(os.environ["STIMLOOP_DATA"], "human_pairwise_gait", name)
        return list(csv.DictReader(path.read_text().splitlines()))

    low, high = np.array(list(GAIT_BOUNDS.values())).T
    values = np.array([[float(row[name]) for name in GAIT_BOUNDS] for row in rows("gaits.csv")])
    points, won = (values - low) / (high - low), np.zeros((len(values), len(values)), bool)
    for row in rows("duels.csv"):
        a, b = int(row["gait_a"]), int(row["gait_b"])
        won[(a, b) if int(row["a_preferred_bool"]) else (b, a)] = True
    wins = won.sum(axis=1)
    return Task(
        seed,
        {"gait": {"values": list(range(len(points))), "positions": points.tolist()}},
        [(number,) for number in range(len(points))],
        points,
        lambda a, b: "first" if won[a, b] else "second",
        (wins < np.sort(wins)[-3]).astype(float),
    )


TASKS = {"phosphenes": phosphenes, "gait": gait}


def saved_path(peer: str, task: str) -> Path:
    """A line of versions, and then for each seed from 0 a line of recommendations, one after each pair."""
    return Path(__file__).parent / "preference_saved" / f"{peer}_{task}.jsonl"
