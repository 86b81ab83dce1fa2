"""The user's table of what each trial of a recording was, to which the measures are added."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop.daemon.tables.export import Cell
from stimloop.daemon.tables.reading import MISSING, Sheet
from stimloop.service.errors import Refusal

NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class Settings(NamedTuple):
    sheet: Sheet
    rows: list[dict[str, Cell]]

    def starts_s(self) -> list[float]:
        lines, table = self.sheet.array(["start_s"])
        if len(empty := lines[np.isnan(table[:, 0])]):
            raise Refusal(f"{self.sheet.path}, line {empty[0]}: start_s is empty; fill it in")
        return [float(each) for each in table[:, 0]]


def read_settings(path: Path, needed: list[str]) -> Settings:
    sheet = Sheet(path, needed)
    names = [name for name in sheet.headings if name]
    texts = [dict(zip(names, cells, strict=True)) for _, cells in sheet.cells(names)]
    if not texts:
        raise Refusal(f"{path}: it has no rows under its headings; give one row for each trial")
    numeric = [
        n for n in names if all(row[n].lower() in MISSING or NUMBER.fullmatch(row[n]) for row in texts)
    ]
    rows = [dict[str, Cell](row) for row in texts]
    if numeric:  # only this table can say what its commas and points mean
        for row, numbers in zip(rows, sheet.array(numeric)[1].tolist(), strict=True):
            row |= {name: _as_typed(str(row[name]), x) for name, x in zip(numeric, numbers, strict=True)}
    return Settings(sheet, rows)


def _as_typed(text: str, number: float) -> Cell:
    """007 and 1.10 may be names, and so may none."""
    if math.isnan(number):
        return None if text == "-" else text
    return text if text[0].isdigit() and "," not in text else number
