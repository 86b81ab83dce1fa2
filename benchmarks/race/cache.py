"""Runs a peer once on a subject, and keeps the result with the versions that gave it."""

import argparse
import json
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.race.subjects import FAMILIES, params_of

SAVED = Path(__file__).with_name("saved")
MARKS = (12, 16, 20, 25, 30, 35, 40, 50, 60, 70, 77, 85, 100, 115, 130, 150, 175, 200, 230)


def saved(peer: str, family: str) -> dict[int, dict[str, Any]]:
    """By seed."""
    runs = (json.loads(path.read_text()) for path in sorted(SAVED.glob(f"{peer}-{family}-*.json")))
    return {run["seed"]: run for run in runs}


def run(peer: str, family: str, seed: int) -> None:
    import torch

    from benchmarks.race import ours
    from benchmarks.race.peers import PEERS, Trials

    torch.set_num_threads(1)
    subject, quality, steps_s = FAMILIES[family](seed), [], []
    if peer in PEERS:
        search = PEERS[peer](Trials(subject.count, lambda row: subject.respond(params_of(row)), seed))
        for trials in range(MARKS[0], MARKS[-1] + 1):
            began_s = time.process_time()
            recommend = next(search)
            steps_s.append(time.process_time() - began_s)
            quality += [subject.truth(params_of(recommend()))] if trials in MARKS else []
    else:
        quality = [each.true for each in ours.run(ours.problem(subject.count, peer), subject, seed, MARKS)]
    result: dict[str, Any] = {"seed": seed, "quality": np.round(quality, 3).tolist()}
    result |= {"last_steps_cpu_s": round(np.median(steps_s[-20:]), 3)} if steps_s else {}
    result |= {"versions": {name: version(name) for name in ("botorch", "gpytorch", "optuna", "torch")}}
    (SAVED / f"{peer}-{family}-{seed}.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("seed", type=int)
    run(**vars(parser.parse_args()))
