"""The user's table of what each trial of a recording was, to which the measures are added."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stimloop.daemon.tables.export import Cell
from stimloop.daemon.tables.reading import MISSING, headings, read_cells, read_columns
from stimloop.service.errors import Refusal

NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class Settings(NamedTuple):
    path: Path
    rows: list[dict[str, Cell]]

    def times_s(self, name: str) -> list[float]:
        times_s = []
        for line, (time_s,) in read_columns(self.path, [name]):
            if time_s is None:
                raise Refusal(f"{self.path}, line {line}: {name} is empty; fill it in")
            times_s.append(time_s)
        return times_s


def read_settings(path: Path, needed: list[str]) -> Settings:
    names = [name for name in headings(path, needed) if name]
    table = list(read_cells(path, names))
    if not table:
        raise Refusal(f"{path}: it has no rows under its headings; give one row for each trial")
    rows: list[dict[str, Cell]] = [dict(zip(names, cells, strict=True)) for _, cells in table]
    numeric = [
        name
        for j, name in enumerate(names)
        if all(cells[j].lower() in MISSING or NUMBER.fullmatch(cells[j]) for _, cells in table)
    ]
    # Only this table can say what its commas and points mean, so its numbers are read here.
    for row, (_, numbers) in zip(rows, read_columns(path, numeric) if numeric else (), strict=False):
        for name, number in zip(numeric, numbers, strict=True):
            row[name] = _as_typed(str(row[name]), number)
    return Settings(path, rows)


def _as_typed(text: str, number: float | None) -> Cell:
    """007 and 1.10 may be names."""
    with suppress(ValueError):
        if number is not None and text[0].isdigit() and math.isclose(float(text), number):
            return text
    return text if number is None and text != "-" else number
