"""The verbs that prepare a study: `check` and `order`."""

import os
import sys
from argparse import Namespace

import msgspec

from stimloop.cli.text import report
from stimloop.daemon.study import units
from stimloop.daemon.study.order import balanced_order
from stimloop.daemon.study.schema import Study
from stimloop.models.space.axes import Space
from stimloop.safety.rig import Rig, choose_map
from stimloop.safety.views import Published
from stimloop.service import places, settings
from stimloop.service.caller import Caller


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
        if note := units.doubt(study):
            print(note, file=sys.stderr)
        return report(args, data, *lines, "No gate is running. To check it against a rig, add the rig file.")
    from stimloop.daemon.study.rig_check import fit

    result = fit(study, maps[choose_map(maps, args.map)], device)
    lines.append(f"The rig permits {result.permitted_share:.1%} of its space.")
    lines += [f"  {name} refuses {share:.1%}" for name, share in result.binding.items()]
    lines += [f"{name} can range from {low:g} to {high:g}." for name, (low, high) in result.ranges.items()]
    notes = (
        result.notes if device else [*result.notes, "the device's steps are checked when a gate is running"]
    )
    report(args, data | {"rig": msgspec.to_builtins(result)}, *lines, *(f"Note: {note}." for note in notes))
