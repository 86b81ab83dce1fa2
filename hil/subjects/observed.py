"""A lab's table, gathered into the mean response at each of its settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop.daemon.study import units
from stimloop.daemon.study.schema import SEARCHABLE, Study
from stimloop.daemon.tables.reading import headings, read_array, read_cells
from stimloop.models.arrays import Bools, Floats, Ints
from stimloop.models.space.axes import Space
from stimloop.service.errors import Refusal
from stimloop.service.settings import suggest

TIMES_S = {"time_s": 1.0, "time_ms": 1e-3, "time_us": 1e-6}
MIN_SETTINGS, MAX_SETTINGS, MAX_VALUES = 4, 5000, 2_000_000


class Observed(NamedTuple):
    settings: Floats  # each once
    times_s: Floats  # none, if a response is a number
    means: Floats  # one row for each setting, and a column for each time
    rows: int
    scatter: float | None  # the median sd of repeats over their mean's size
    notes: list[str]


def observe(path: Path, study: Study, column: str, where: Mapping[str, str], *, timed: bool) -> Observed:
    """With `timed`, a column of times makes each response a trace."""
    space = Space(study)
    present = headings(path, [*space.names, column, *where])
    units.require_no_milliamps(path, present, study)
    time = [name for name in TIMES_S if name in present and timed][:1]
    fixed = {name: value for name in SEARCHABLE if (value := getattr(study.stimulus, name)) is not None}
    others = [name for name in present if re.fullmatch(r"current_ua_\d+", name) and name not in space.names]
    held = {name: value for name, value in fixed.items() if name in present} | dict.fromkeys(others, 0)
    needed = [*space.names, *time]
    lines, cells = read_array(path, [*needed, *held, column])
    cells = cells.reshape(len(lines), len(needed) + len(held) + 1)
    keep = ~np.isnan(cells[:, -1]) & _chosen(path, lines, where)
    keep &= ~np.isnan(cells[:, : len(space.names)]).all(axis=1)  # a sham, or a record of unknown setting
    if len(gaps := np.argwhere(np.isnan(cells[:, : len(needed)]) & keep[:, None])):
        raise Refusal(f"{path}, line {lines[gaps[0, 0]]}: {needed[gaps[0, 1]]} is empty; fill it in")
    units.require_like_study(path, [*needed, *held], cells[keep], study)
    unfit = {
        f"{name} is not {value:g}": ~np.isnan(each) & (each != value)
        for (name, value), each in zip(held.items(), cells[:, len(needed) : -1].T, strict=True)
    }
    for name, axis, values in zip(space.names, space.axis_of, cells.T, strict=False):
        if axis.is_site:
            unfit[f"{name} is not one of the study's"] = ~np.isin(values, axis.levels)
        elif axis.spec.scale == "log":  # the kernel would see them at the bound
            unfit[f"{name} is below the study's range"] = values < axis.levels[0]
    notes = []
    for reason, rows in unfit.items():
        notes += [f"{count} rows are left out, as {reason}"] if (count := (rows & keep).sum()) else []
        keep &= ~rows
    cells = cells[keep]
    settings, which = np.unique(cells[:, : len(space.names)], axis=0, return_inverse=True)
    if not MIN_SETTINGS <= len(settings) <= MAX_SETTINGS:
        found = f"{path} has {column} at {len(settings)} settings"
        raise Refusal("; ".join([found, *notes[:3], f"a fit takes {MIN_SETTINGS} to {MAX_SETTINGS}"]))
    if time:
        times_s = cells[:, len(space.names)] * TIMES_S[time[0]]
        return Observed(settings, *_traces(path, which, times_s, cells[:, -1]), len(cells), None, notes)
    means, counts = _means(which, cells[:, -1]), np.bincount(which)
    usable = (counts > 1) & (means != (origin := study.response.baseline or 0))
    variances = np.bincount(which, (cells[:, -1] - means[which]) ** 2)[usable] / (counts[usable] - 1)
    scatter = float(np.median(np.sqrt(variances) / np.abs(means[usable] - origin))) if usable.any() else None
    return Observed(settings, np.empty(0), means[:, None], len(cells), scatter, notes)


def _chosen(path: Path, lines: Ints, where: Mapping[str, str]) -> Bools:
    chosen = np.ones(len(lines), bool)
    for name, wanted in where.items():
        found = {line: cell for line, (cell,) in read_cells(path, [name])}
        if wanted not in found.values():
            hint = suggest(wanted, sorted(set(found.values()))[:20])
            raise Refusal(f"{path} has no row whose {name} is {wanted}; {hint}")
        chosen &= np.isin(lines, [line for line, cell in found.items() if cell == wanted])
    return chosen


def _means(groups: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(groups, values) / np.bincount(groups))


def _traces(path: Path, which: Ints, times_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each setting's mean trace, over the stretch that all of them cover, at the times of the densest."""
    order = np.argsort(which, kind="stable")
    traces = []
    for rows in np.split(order, np.cumsum(np.bincount(which))[:-1]):
        own_s, at = np.unique(times_s[rows], return_inverse=True)
        traces.append((own_s, _means(at, values[rows])))
    first_s, last_s = max(own_s[0] for own_s, _ in traces), min(own_s[-1] for own_s, _ in traces)
    shared_s = max((own_s[(first_s <= own_s) & (own_s <= last_s)] for own_s, _ in traces), key=len)
    if len(shared_s) < 3:
        raise Refusal(
            f"{path}: the traces have no stretch of time in common; count each one's time from its "
            "stimulus, or rename the column of times if each row is a trial"
        )
    if len(shared_s) * len(traces) > MAX_VALUES:
        raise Refusal(f"{path}: settings × times is over {MAX_VALUES}; shorten or thin the traces")
    return shared_s, np.array([np.interp(shared_s, *trace) for trace in traces])
