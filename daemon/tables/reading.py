"""Named columns of numbers from a CSV file, as spreadsheets save it in any locale."""

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from stimloop.models.arrays import Floats, Ints
from stimloop.service.errors import Refusal
from stimloop.service.settings import read_text, suggest

MAX_BYTES = 64 * 2**20
MAX_TITLE_ROWS = 20
MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-"}
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_columns(path: Path, names: list[str]) -> Iterator[tuple[int, list[float | None]]]:
    """Yield the line number and the named columns of each row. None is an empty cell."""
    rows = list(read_cells(path, names))
    # 1,500 and 1.500 are read by the decimal mark that the other numbers use; failing any, by the point.
    plain = "".join(cell for _, cells in rows for cell in cells if not MAYBE_THOUSANDS.fullmatch(cell))
    mark = "," if "," in plain else "."
    for line, cells in rows:
        numbers = []
        for name, cell in zip(names, cells, strict=True):
            try:
                numbers.append(_number(cell, mark))
            except ValueError as error:
                raise Refusal(f"{path}, line {line}, column {name}: {error}") from None
        yield line, numbers


def read_array(path: Path, names: list[str]) -> tuple[Ints, Floats]:
    """The same lines and rows as arrays, with NaN for an empty cell. It is fast on plain numbers."""
    text = read_text(path, MAX_BYTES)
    with suppress(ValueError, csv.Error):  # the slow way below reads the rest, or says what is wrong
        delimiter, header_line, header = _header(path, text, names)
        body = "".join(text.split("\n", header_line)[header_line:]).rstrip()
        if body and re.fullmatch(rf"[-+.0-9eENa\n{delimiter}]+", body):
            table = np.loadtxt(io.StringIO(body), delimiter=delimiter, ndmin=2)
            if table.shape == (body.count("\n") + 1, len(header)) and not np.isinf(table).any():
                columns = [header.index(heading(name)) for name in names]
                return header_line + 1 + np.arange(len(table)), table[:, columns]
    rows = list(read_columns(path, names))
    return np.array([line for line, _ in rows], np.int64), np.array([cells for _, cells in rows], float)


def headings(path: Path, names: list[str]) -> list[str]:
    """Every heading of a table that has these, in lower case and with underscores."""
    try:
        return _header(path, read_text(path, MAX_BYTES), names)[2]
    except csv.Error as error:
        raise Refusal(f"{path}: {error}; save it as CSV") from None


def read_cells(path: Path, names: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the named columns of each row, as text."""
    text = read_text(path, MAX_BYTES)
    try:
        delimiter, header_line, header = _header(path, text, names)
        columns = [header.index(heading(name)) for name in names]
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        widths: dict[int, int] = {}  # the first line with each count of cells
        for row in reader:
            line, cells = reader.line_num, [cell.strip() for cell in row]
            if line <= header_line or not any(cells):
                continue
            if heading(cells[0]) == header[0] and [heading(cell) for cell in cells[:2]] == header[:2]:
                continue
            if len(cells) <= max(columns) or any(cells[len(header) :]):
                raise Refusal(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} headings; mend that row"
                )
            widths.setdefault(len(cells), line)
            # A decimal comma moves the later cells along, and an empty last one would hide it.
            if delimiter == "," and len(widths) > 1 and max(widths) > len(header):
                raise Refusal(
                    f"{path}, line {widths[max(widths)]}: more cells than other rows; "
                    "write numbers with a decimal point, or remove the extra commas"
                )
            yield line, [cells[j] for j in columns]
    except csv.Error as error:
        raise Refusal(f"{path}: {error}; save it as CSV") from None


def _header(path: Path, text: str, names: list[str]) -> tuple[str, int, list[str]]:
    """The header is the row, under whichever separator, that holds the most of the names."""
    wanted, lines = set(map(heading, names)), text.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]
    options = [
        (
            delimiter,
            number,
            [
                heading(cell)
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ],
        )
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
    ]
    delimiter, number, header = max(
        options, key=lambda option: (len(wanted & set(option[2])), len(option[2]))
    )
    for name in names:
        if (count := header.count(heading(name))) != 1:
            hint = "keep one" if count else suggest(name, filter(None, header[:100]))
            if not count and (milli := re.sub(r"_ua(?=$|_)", "_ma", heading(name))) in header:
                hint = f"{milli} is in mA, so multiply it by 1000 and rename it"
            raise Refusal(f"{path}, line {number}: {count or 'no'} columns are named {name}; {hint}")
    while not header[-1]:
        header.pop()
    return delimiter, number, header


def heading(name: str) -> str:
    return re.sub(r"[\s_()\[\]-]+", "_", name.lower().replace("µ", "u").replace("μ", "u")).strip("_")


def _number(cell: str, mark: str) -> float | None:
    if cell.lower() in MISSING:
        return None
    if mark not in cell and MAYBE_THOUSANDS.fullmatch(cell):
        raise ValueError(f"{cell} may have decimals or thousands; save numbers with no thousands separator")
    try:
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{cell[:40]!r} is not a plain number; mend or empty it")
    return value
