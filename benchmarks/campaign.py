"""Stimulus requests with random faults, on simulated time. A failure prints the seed that repeats it."""

import argparse
import math

import joblib
from tqdm import tqdm

from stimloop.hil.virtual.campaign import REQUESTS, Totals, episode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, help="repeat this one episode")
    args, totals = parser.parse_args(), Totals()
    seeds = range(math.ceil(args.requests / REQUESTS)) if args.seed is None else [args.seed]
    done = joblib.Parallel(-1 if args.seed is None else 1, return_as="generator")(
        map(joblib.delayed(episode), seeds)
    )
    for each in tqdm(done, total=len(seeds), unit="episode", disable=None):
        totals.add(each)
    for title, counts in (("Refusals", totals.rules), ("Faults", totals.faults)):
        print(f"{title}: {', '.join(f'{name} {count}' for name, count in counts.most_common())}\n")
    print(f"{totals.requests} requests, {totals.delivered} delivered, {totals.answers} answers acknowledged")
    print(f"{totals.faults.total()} faults of {len(totals.faults)} kinds; {len(totals.rules)} rules fired")
    if args.seed is None:
        totals.failures += [f"{name} never fired" for name in totals.never_fired()]
        if 2 * totals.delivered < totals.requests:
            totals.failures.append("under half were delivered")
    if totals.failures:
        raise SystemExit("\n".join([*totals.failures, "Repeat one with: ./dev bench campaign --seed N"]))
    print("No failure.")


if __name__ == "__main__":
    main()
