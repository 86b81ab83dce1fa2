"""How often the 95% interval of `best()` holds the truth, for preferences and thresholds. Simulated."""

import msgspec
import numpy as np

from benchmarks.preference import study_of
from benchmarks.preference_tasks import FREQUENCIES_HZ, PAIRS, phosphenes
from stimloop import Optimizer, Study
from stimloop.hil.subjects.phosphenes import PhospheneDetector, PhospheneSubject

CURRENT = {"current_ua": {"low": 0, "high": 1000, "step": 10}}
FREQUENCY = {"frequency_hz": {"values": FREQUENCIES_HZ[6:22], "scale": "log"}}
SEEDS = range(100)


def preference(seed: int, guessing: bool) -> dict[str, float]:
    subject, optimizer, shown = PhospheneSubject(seed), Optimizer(study_of(phosphenes(seed)), seed), {}

    def strength(params: dict[str, float]) -> float:
        return 0.0 if guessing else subject.true_strength(**params)

    for _ in range(PAIRS):
        trial = optimizer.ask()
        shown |= {tuple(each.values()): strength(each) for each in trial.pair}
        optimizer.tell(trial, subject.choose(*map(strength, trial.pair)))
    best = optimizer.best()
    lead = (strength(best.params) - np.mean(list(shown.values()))) / (2**0.5 * subject.noise_sd)
    return {"held": best.low <= lead <= best.high, "overstated": lead < best.low, "a winner": best.low > 0}


def threshold(seed: int, parameters: dict[str, object], answers: int) -> dict[str, float]:
    study = msgspec.convert({"parameters": parameters, "response": {"kind": "detection"}}, Study)
    subject, optimizer = PhospheneDetector(seed, frequency_hz=19, phase_deg=0), Optimizer(study, seed)
    for _ in range(answers):
        trial = optimizer.ask()
        optimizer.tell(trial, subject.respond(trial.params))
    best = optimizer.best()
    true = subject.truth(best.params)
    return {"held": best.low <= true <= best.high, "miss in probability": abs(true - 0.5)}


def main() -> None:
    for label, run in {
        "20 pairs": lambda seed: preference(seed, False),
        "20 pairs, guessing": lambda seed: preference(seed, True),
        "30 yes/no, current": lambda seed: threshold(seed, CURRENT, 30),
        "60 yes/no, current × frequency": lambda seed: threshold(seed, CURRENT | FREQUENCY, 60),
    }.items():
        rows = [run(seed) for seed in SEEDS]
        print(f"{label}:", ", ".join(f"{key} {np.mean([row[key] for row in rows]):.2f}" for key in rows[0]))


if __name__ == "__main__":
    main()
