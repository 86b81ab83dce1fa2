"""How well each strategy finds the curve of a 10 bpm fall in simulated animals, and how safely."""

import argparse
from pathlib import Path

import joblib
import msgspec
import numpy as np
from scipy.optimize import linear_sum_assignment

from stimloop import Optimizer, Study
from stimloop.hil.subjects.animal import TRAIN_EVERY_S, Animal, Dose
from stimloop.models.arrays import Floats
from stimloop.models.problem import Envelope
from stimloop.models.space.axes import Space
from stimloop.models.space.curve import crossings, spread_out
from stimloop.models.space.region import Region

STUDY = Study.load(Path(__file__).parents[1] / "examples/vagus/study.toml")
SPACE, TARGET_BPM, MARKS = Space(STUDY), -10, (12, 16, 24)
MEASURING_SD_BPM = 0.5
NEAR = 0.3  # of a range


def truth_bpm(animal: Animal, settings: Floats) -> Floats:
    return np.array([animal.true_change_bpm(Dose(ua, 260, hz, 5)) for ua, hz in settings.tolist()])


def miss_bpm(animal: Animal, reported: Floats) -> float:
    """Ten places along the true curve are each paired with a reported setting. One with none near counts as a
    stimulus with no effect, so bunched settings gain nothing."""
    true = crossings(Region(SPACE, Envelope()), lambda settings: truth_bpm(animal, settings) - TARGET_BPM)
    places = SPACE.features(
        true[spread_out(SPACE.features(true), abs(truth_bpm(animal, true) - TARGET_BPM), 10)]
    )
    gaps = np.linalg.norm(places[:, None] - SPACE.features(reported), axis=2)
    place, pick = linear_sum_assignment(gaps**2)
    errors = np.full(len(places), float(-TARGET_BPM))
    errors[place] = np.where(
        gaps[place, pick] <= NEAR, abs(truth_bpm(animal, reported[pick]) - TARGET_BPM), -TARGET_BPM
    )
    return float(errors.mean())


def run(strategy: str, seed: int, noise_bpm: float | None) -> list[tuple[float, bool, int, int]]:
    """At each mark: the miss, any fall past twice the target, and intervals that held, of how many."""
    optimizer, animal = Optimizer(msgspec.structs.replace(STUDY, strategy=strategy), seed), Animal(seed)
    rows, worst_bpm = [], 0.0
    for number in range(1, MARKS[-1] + 1):
        trial = optimizer.ask()
        change_bpm = truth_bpm(animal, SPACE.setting(trial.params)[None])[0]
        if noise_bpm is None:
            change_bpm *= animal.variation(TRAIN_EVERY_S * number)
        worst_bpm = min(worst_bpm, change_bpm)
        optimizer.tell(trial, change_bpm + animal.rng.normal(0, noise_bpm or MEASURING_SD_BPM))
        if number in MARKS:
            curve = optimizer.on_target(10)
            settings = np.array([SPACE.setting(point.params) for point in curve]).reshape(-1, 2)
            held = sum(
                p.low <= true <= p.high for p, true in zip(curve, truth_bpm(animal, settings), strict=True)
            )
            rows.append((miss_bpm(animal, settings), worst_bpm < 2 * TARGET_BPM, held, len(curve)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--animals", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0, help="tuning used 1000 and up")
    parser.add_argument("--strategy", action="append")
    parser.add_argument("--noise-bpm", type=float, help="a constant noise, in place of the animal's own")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.animals)
    print("strategy  stimuli   miss in bpm   animals past -20 bpm   95% intervals that held")
    for strategy in args.strategy or ["default", "oboes", "grid", "random"]:
        runs = (joblib.delayed(run)(strategy, seed, args.noise_bpm) for seed in seeds)
        results = np.array(joblib.Parallel(args.jobs)(runs), dtype=float)
        for mark, (miss, past, held, reported) in zip(MARKS, results.transpose(1, 2, 0), strict=True):
            error = miss.std(ddof=1) / np.sqrt(len(miss))
            harm = f"{past.sum():>23.0f}{held.sum() / reported.sum():>26.0%}"
            print(f"{strategy:<10}{mark:>7}{miss.mean():>7.2f} ± {error:.2f}{harm}")


if __name__ == "__main__":
    main()
