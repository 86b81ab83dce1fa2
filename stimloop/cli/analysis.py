"""The verb `analyze`."""

from argparse import Namespace

import msgspec

from stimloop.analysis.assemble import analyse
from stimloop.analysis.options import Options
from stimloop.analysis.sources import load
from stimloop.analysis.text import lines
from stimloop.cli.text import report


def analyze(args: Namespace) -> None:
    options = Options.of(args)
    analysis = analyse(load(args), options)
    report(args, msgspec.to_builtins(analysis), *lines(analysis))
