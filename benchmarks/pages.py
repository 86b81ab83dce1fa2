"""The report's time at 230 trials, the view's refresh at 2,300, and what a view costs a session."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from benchmarks.browser import open_browser
from benchmarks.latency import through_the_socket
from stimloop.daemon.session import events
from stimloop.daemon.session.journal import Journals
from stimloop.service.clock import Clock

STIMLOOP = [sys.executable, "-P", "-m", "stimloop"]
OF_A_TRIAL = (events.Proposed, events.Sending, events.Judged, events.Delivery, events.Answered)


@contextmanager
def viewed(folder: Path) -> Iterator[Any]:
    command = [*STIMLOOP, "view", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as view, open_browser() as browser:
        try:
            browser.get(view.stdout.readline().strip())
            yield browser
        finally:
            view.kill()


def report_s(demo: Path, folder: Path) -> float:
    began_s, output = time.perf_counter(), folder / "report.html"
    command = [*STIMLOOP, "report", "--dir", demo, "--output", output, "--force"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began_s


def refreshes(demo: Path, folder: Path, count: int) -> dict[str, list[float]]:
    """The journal is the demo's trials, ten times over. Each refresh follows one voided trial."""
    with closing(Journals(demo, Clock()).log()) as log:
        written = [record.event for record in log.read()]
    trials = [each for each in written if isinstance(each, OF_A_TRIAL)]
    opening, length = written[: written.index(trials[0])], trials[-1].trial
    repeated = [replace(each, trial=each.trial + length * lap) for lap in range(10) for each in trials]
    journal = Journals(folder, Clock()).create(0, *opening, *repeated)
    scored = [trial.number for trial in journal.session.trials if trial.scored]
    rows: dict[str, list[float]] = {}
    began_s = time.perf_counter()
    with closing(journal.log), viewed(folder) as browser:
        for left in range(len(scored), len(scored) - count - 1, -1):
            words = f"{left} scored trials. Mean"
            shown = partial(browser.execute_script, f"return document.body.innerText.includes('{words}')")
            while not shown():
                time.sleep(0.05)
            name = "first plots" if left == len(scored) else "a change shows"
            rows.setdefault(f"view at {len(scored)}: {name}", []).append(time.perf_counter() - began_s)
            time.sleep(2)
            journal.note(events.Voided(scored[left - 1], ""))
            began_s = time.perf_counter()
        requests = "performance.getEntriesByType('resource').map(each => each.duration / 1000)"
        rows[f"view at {len(scored)}: a request"] = browser.execute_script(f"return {requests}")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--demo", type=Path, help="the folder of a cortex demo (default: run one)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not (demo := args.demo):
            demo = folder / "demo"
            subprocess.run(
                [*STIMLOOP, "demo", "cortex", "--fast", "--dir", demo], check=True, capture_output=True
            )
        rows = {"report, as a whole process": [report_s(demo, folder) for _ in range(args.seeds)]}
        rows |= refreshes(demo, folder, 3 * args.seeds)
    for seed in range(args.seeds):
        for name, beside in (("no view", nullcontext), ("a view open", viewed)):
            rows.setdefault(f"answer to proposal, {name}", []).extend(through_the_socket(seed, beside))
    print(f"{'ms':<36}{'median':>9}{'p99':>9}{'samples':>9}")
    for name, times_s in rows.items():
        print(
            "{:<36}{:>9.1f}{:>9.1f}{:>9}".format(name, *np.percentile(times_s, [50, 99]) * 1000, len(times_s))
        )


if __name__ == "__main__":
    main()
