"""Kills real processes at random moments of a session, and audits the journal, the ledger and the output."""

import argparse
import signal
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from tqdm import trange

from stimloop.hil.rig.kills import STEPS, VICTIMS, Gauntlet
from stimloop.hil.rig.trial_rig import TrialRig

RIG = Path(__file__).parents[1] / "hil/tests/rig.toml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="chooses victims and moments, but not scheduling")
    args = parser.parse_args()
    rng, victims = Random(args.seed), Counter[str]()
    print(f"seed {args.seed}")
    with tempfile.TemporaryDirectory() as folder, TrialRig(Path(folder), RIG) as rig:
        rig.bring_up()
        gauntlet = Gauntlet(rig)
        for _ in trange(args.kills, unit="kill", disable=None):
            victims[victim := rng.choice(VICTIMS)] += 1
            after_s = rng.choice(list(STEPS.values())) + rng.uniform(0, 0.004)
            gauntlet.strike(victim, signal.SIGKILL, after_s)
        problems = gauntlet.audit()
        outcomes = Counter(str(event.outcome) for event in rig.ledger() if hasattr(event, "outcome"))
        print(f"kills {dict(victims)}; outcomes {dict(outcomes)}; {len(gauntlet.acknowledged)} answers")
    if problems:
        raise SystemExit("\n".join(problems))
    print("No failure.")


if __name__ == "__main__":
    main()
