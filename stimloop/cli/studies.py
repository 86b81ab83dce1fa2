"""The verbs that need no subject."""

from __future__ import annotations

import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from stimloop.cli.text import report
from stimloop.daemon.study import units
from stimloop.daemon.study.order import balanced_order
from stimloop.daemon.study.schema import Study
from stimloop.models.problem import MAX_TRIALS
from stimloop.models.space.axes import Space
from stimloop.safety.rig import Rig, choose_map
from stimloop.safety.views import Published
from stimloop.service import places, settings
from stimloop.service.caller import Caller
from stimloop.service.errors import Refusal
from stimloop.status_text import session_lines

if TYPE_CHECKING:
    from stimloop.hil.subjects.fitted import Fitted
    from stimloop.hil.subjects.fitting import Fit

NOISE = 0.2  # as OBOES found in most of its data sets


def demo(args: Namespace) -> None:
    from stimloop.simulate.demo import run

    folder = Path(args.dir or tempfile.mkdtemp(prefix="stimloop-demo-"))
    result = run(
        args.name,
        folder,
        fast=args.fast,
        trials=args.trials,
        seed=args.seed,
        person=args.person,
        device=args.device,
    )
    lines = session_lines(result)
    if "true_rating" in result:
        effective = ", ".join(map(str, result["effective_electrodes"]))
        lines.append(f"The simulated subject's true rating of it is {result['true_rating']:.1f} of 7.")
        lines.append(f"Its most effective electrodes are {effective}.")
    if "true_share" in result:
        lines.append(f"It evokes {result['true_share']:.0%} of the simulated subject's strongest phosphene.")
    if "true_change_bpm" in result:
        lines.append(
            f"It truly changes the simulated animal's heart rate by {result['true_change_bpm']:.1f} bpm."
        )
    report(args, result, *lines, f"The stimulator was emulated. Every trial is in {folder / 'trials.csv'}")


def rehearse(args: Namespace) -> None:
    from stimloop.simulate import demo, rehearsal

    rehearsal.require_playable(study := Study.load(args.study), Path(args.rig), args.map)
    folder = Path(args.dir or tempfile.mkdtemp(prefix="stimloop-rehearsal-"))
    demo.claim(folder, args.device, fast=args.fast)
    fitted, fit = _fit(args, study)
    rehearsal.copy(Path(args.study), Path(args.rig), folder)
    options = {"fast": args.fast, "trials": args.trials, "seed": args.seed, "map": args.map}
    result = demo.rehearse(folder, args.device, fitted=fitted, **options)
    lines = session_lines(result)
    if "true_response" in result:
        lines.append(f"The fitted subject's true response to it is {result['true_response']:.4g}.")
    lines.append(f"The stimulator was emulated. Every trial is in {folder / 'trials.csv'}")
    report(args, result | {"fit": msgspec.to_builtins(fit)}, *lines)


def _fit(args: Namespace, study: Study) -> tuple[Fitted, Fit]:
    """It says at once how good the fit is, as what follows may take long."""
    from stimloop.hil.subjects import fitting

    pairs = [each.partition("=") for each in args.where or ()]
    where = {name.strip(): text.strip() for name, equals, text in pairs if equals}
    if len(where) < len(pairs):
        raise Refusal("give --where as COLUMN=TEXT, once for each column")
    noise = NOISE if args.noise is None else args.noise
    fitted, fit = fitting.fit(Path(args.table), study, args.response, noise, where)
    lines = []
    for each in fit.columns:
        traces = f", as traces of {each.times} samples" * bool(each.times)
        measured = "" if each.measure_r2 is None else f"; of the study's measure, R² {each.measure_r2:.2f}"
        lines += [
            f"Fitted {each.column} to {each.rows} rows at {each.settings} settings{traces}.",
            f"  Leaving each setting out: R² {each.r2:.2f}, RMS error {each.rmse:.3g}{measured}.",
        ]
        lines += [] if each.scatter is None else [f"  Its repeats have a noise ratio of {each.scatter:.2g}."]
        lines += [f"  Note: {note}." for note in each.notes]
    lines += [*(f"Note: {note}." for note in fit.notes), f"Noise is added at a ratio of {noise:g}."]
    print("\n".join(lines), file=sys.stderr)
    return fitted, fit


def _doubt_units(study: Study) -> None:
    if note := units.doubt(study):
        print(note, file=sys.stderr)


def order(args: Namespace) -> None:
    montages = balanced_order(args.montages, args.participant)
    report(args, montages, *montages)


def check(args: Namespace) -> None:
    study = Study.load(args.study)
    count = len(Space(study).names)
    data, lines = {"searched": count, "rig": None}, [f"{args.study} is valid, and searches {count} values."]
    if args.rig:
        rig = settings.load(args.rig, Rig)
        maps, device = rig.limits, rig.settings.declared()
    elif args.dir or os.path.exists(places.gate_socket()):
        published = msgspec.convert(Caller(places.gate_socket(args.dir)).call("limits"), Published)
        maps, device = published.maps, published.device
    else:
        _doubt_units(study)
        return report(args, data, *lines, "No gate is running. To check it against a rig, add the rig file.")
    from stimloop.daemon.study.rig_check import fit

    result = fit(study, maps[choose_map(maps, args.map)], device)
    lines.append(f"The rig permits {result.permitted_share:.1%} of its space.")
    lines += [f"  {name} refuses {share:.1%}" for name, share in result.binding.items()]
    lines += [f"{name} can range from {low:g} to {high:g}." for name, (low, high) in result.ranges.items()]
    notes = [*result.notes, *["the device's steps are checked when a gate is running"] * (device is None)]
    report(args, data | {"rig": msgspec.to_builtins(result)}, *lines, *(f"Note: {note}." for note in notes))


def simulate(args: Namespace) -> None:
    from stimloop.hil.subjects.table import Table
    from stimloop.simulate import simulation

    study = Study.load(args.study)
    _doubt_units(study)
    if (trials := args.trials or study.stopping.max_trials) > MAX_TRIALS:
        raise Refusal(f"a search holds at most {MAX_TRIALS} trials")
    if (args.fit and not args.table) or (not args.fit and (args.where or args.noise is not None)):
        raise Refusal("--noise and --where need --fit, which needs a --table")
    fitted, fit = _fit(args, study) if args.fit else (None, None)
    table = fitted or (Table(Path(args.table), study, args.response) if args.table else None)
    studies = [msgspec.structs.replace(study, strategy=name) for name in args.strategy or [study.strategy]]
    if len({each.strategy == "bisection" for each in studies}) > 1:
        raise Refusal("bisection is scored in another way than the other strategies; simulate it alone")
    options = {"runs": args.runs, "trials": trials, "seed": args.seed, "jobs": args.jobs, "dask": args.dask}
    results = [simulation.simulate(each, table, **options) for each in studies]
    lines = [f"{results[0].measure}: mean ± standard error over {args.runs} runs"]
    lines.append("trials" + "".join(f"  {result.strategy:<32}" for result in results).rstrip())
    for points in zip(*(result.curve for result in results), strict=True):
        cells = [
            f"{point.mean:.4g}"
            + ("" if point.standard_error is None else f" ± {point.standard_error:.2g}")
            + ("" if point.share_of_best is None else f" ({point.share_of_best:.2f} of best)")
            for point in points
        ]
        lines.append(f"{points[0].trials:>6}" + "".join(f"  {cell:<32}" for cell in cells).rstrip())
    about = {"fit": msgspec.to_builtins(fit)} if fit else {}
    report(args, [msgspec.to_builtins(result) | about for result in results], *lines)
