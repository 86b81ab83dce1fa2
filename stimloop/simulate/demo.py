"""A whole session on the emulated rig, with a simulated subject or a person answering."""

import shutil
import sys
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

from stimloop.daemon.session.journal import Journals
from stimloop.daemon.study.constraints import constraints_of
from stimloop.daemon.study.schema import Study
from stimloop.daemon.study.stimulus import trains_of
from stimloop.daemon.tables.export import write_csv
from stimloop.hil.rig.bench import Bench
from stimloop.hil.subjects.fitted import Fitted
from stimloop.hil.waveform import render
from stimloop.safety.rig import choose_map
from stimloop.safety.views import Published
from stimloop.service.clock import Clock
from stimloop.service.errors import Refusal
from stimloop.simulate.participants import FromData, Implanted, Participant, Person, Sighted

SUBJECT = "demo"
SHOWN = {
    "habituation": "Habituation",
    "demonstration": "Demonstration",
    "first": "Block 1",
    "second": "Block 2",
}


def claim(folder: Path, device: str, *, fast: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):  # it might be a real rig's
        raise Refusal(f"{folder} is not empty; give a new folder")
    if fast and device != "serial":
        raise Refusal("only the serial emulator can share a simulated clock; leave out --fast")


def run(
    name: str, folder: Path, *, fast: bool, trials: int | None, seed: int, person: bool, device: str
) -> dict[str, Any]:
    claim(folder, device, fast=fast)
    for file in ("study.toml", "rig.toml"):
        shutil.copyfile(str(files("stimloop") / "examples" / name / file), folder / file)
    return rehearse(folder, device, fast=fast, trials=trials, seed=seed, person=person)


def rehearse(
    folder: Path,
    device: str,
    *,
    fast: bool = False,
    trials: int | None = None,
    seed: int = 0,
    person: bool = False,
    map: str | None = None,
    fitted: Fitted | None = None,
) -> dict[str, Any]:
    """Run the folder's study.toml on its rig.toml. Returns the last status, with any truth known."""
    trains = trains_of(study := Study.load(folder / "study.toml"))
    if study.records and person:
        raise Refusal("this demo takes its responses from recordings, so there is nothing to type")
    recorded = ["--animal", str(seed)] * study.records
    if fitted and recorded:
        (folder / "fitted.json").write_bytes(msgspec.json.encode(fitted.model))
        recorded += ["--fitted", str(folder / "fitted.json")]
    with Bench(folder, fast=fast) as bench:
        bench.emulate(device, *recorded)
        bench.start("gate")
        bench.start("serve")
        published = bench.gate("limits")
        rig = msgspec.convert(published, Published)
        map = choose_map(rig.maps, map or next(iter(rig.maps)))
        constraints_of(study, rig.device).of_rig(rig.maps[map], rig.device)  # refuse before commissioning
        low, high = (float(published["maps"][map]["impedance"][end]) for end in ("min_kohm", "max_kohm"))
        kohm = min((low or 1) * 2, (low + high) / 2)
        if not rig.device.emulated:  # another maker's driver cannot tell, and so takes it for real
            bench.commission(map, kohm)
        # The emulator's own impedances need not suit a lab's limits.
        measures = rig.device.measures_impedance and not (trains.on_montage or fitted)
        bench.enroll(SUBJECT, measure=measures)
        if not measures:  # as read off a meter
            bench.gate("impedance", subject=SUBJECT, kohm=dict.fromkeys(trains.driven, kohm))
        bench.arm(SUBJECT, map=map)
        bench.client.start(folder / "study.toml", SUBJECT, seed, trials)
        simulated = Participant if study.records else Sighted if trains.on_montage else Implanted
        participant = (
            FromData(bench, fitted, seed)
            if fitted
            else (Person if person else simulated)(bench, trains, seed)
        )
        try:
            _conduct(bench, participant.answer, quiet=person)
        except (KeyboardInterrupt, EOFError):
            print("\nFinishing early.", file=sys.stderr)
        finally:
            try:
                status = bench.client.finish()
            finally:
                (folder / "trials.csv").touch(mode=0o600)
                with (folder / "trials.csv").open("w", newline="", encoding="utf-8") as table:
                    write_csv(Journals(folder, Clock()).read(), table)
    if status["best"] and fitted:
        status["true_response"] = fitted.truth(fitted.space.setting(status["best"]["params"]))
    elif status["best"]:
        status |= participant.truth(render(trains.train(status["best"]["params"])))
    return status | {"dir": str(folder)}


def _conduct(bench: Bench, answer: Callable[[int], None], *, quiet: bool) -> None:
    answered, reason, cue = 0, "", ""
    with tqdm(total=bench.client.status()["max_trials"], unit="trial", disable=quiet, mininterval=0.5) as bar:
        for status in bench.client.events():
            if status["state"] == "finished":
                return
            if status["state"] == "paused" and reason != status["reason"]:
                reason = status["reason"]
                if not reason.startswith("paused by"):
                    raise Refusal(f"the session ended early: {reason}")
                bar.write(f"Paused. To go on: stimloop resume --dir {bench.folder}", file=sys.stderr)
            if quiet and cue != (cue := status["cue"]) and cue in SHOWN:
                print(SHOWN[cue], file=sys.stderr, flush=True)
            trial = status["pending"]
            if trial and trial["stage"] == "awaiting" and trial["number"] > answered:
                answered = trial["number"]
                best = f"{status['best']['mean']:.1f}" if status["best"] else "none"
                bar.set_postfix(best=best, refresh=False)
                answer(answered)
            if trial and trial["origin"] == "validation":
                bar.set_postfix(validating=f"trial {trial['number']}", refresh=False)
            bar.update(status["stimuli"] - bar.n)
