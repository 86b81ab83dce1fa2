"""A lab's table, gathered into the mean response at each of its settings."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop.daemon.study.schema import Study
from stimloop.daemon.tables.trials import TrialTable
from stimloop.models.arrays import Floats, Ints
from stimloop.models.space.axes import Space
from stimloop.service.errors import Refusal

TIMES_S = {"time_s": 1.0, "time_ms": 1e-3, "time_us": 1e-6}
MIN_SETTINGS, MAX_SETTINGS, MAX_VALUES = 4, 5000, 2_000_000


class Observed(NamedTuple):
    settings: Floats  # each once
    times_s: Floats  # none, if a response is a number
    means: Floats  # one row for each setting, and a column for each time
    rows: int
    scatter: float | None  # the median sd of repeats over their mean's size
    notes: list[str]


def observe(table: TrialTable, study: Study, column: str, *, timed: bool) -> Observed:
    """With `timed`, a column of times makes each response a trace."""
    space, time = Space(study), [name for name in TIMES_S if timed and table.has(name)][:1]
    table.read_as_subject(study, time)
    for name, axis in zip(space.names, space.axis_of, strict=True):
        if axis.is_site or axis.spec.names:
            table.leave_out(~np.isin(table.numbers[name], axis.levels), f"{name} is not one of the study's")
        elif axis.spec.scale == "log":  # the kernel would see them at the bound
            table.leave_out(table.numbers[name] < axis.levels[0], f"{name} is below the study's range")
    values, notes = table.numbers["response"], table.notes
    settings, which = np.unique(table.columns(space.names), axis=0, return_inverse=True)
    if not MIN_SETTINGS <= len(settings) <= MAX_SETTINGS:
        found = f"{table.path} has {column} at {len(settings)} settings"
        raise Refusal("; ".join([found, *notes[:3], f"a fit takes {MIN_SETTINGS} to {MAX_SETTINGS}"]))
    if time:
        times_s = table.numbers[time[0]] * TIMES_S[time[0]]
        return Observed(settings, *_traces(table.path, which, times_s, values), len(values), None, notes)
    means, counts = _means(which, values), np.bincount(which)
    usable = (counts > 1) & (means != (origin := study.response.baseline or 0))
    variances = np.bincount(which, (values - means[which]) ** 2)[usable] / (counts[usable] - 1)
    scatter = float(np.median(np.sqrt(variances) / np.abs(means[usable] - origin))) if usable.any() else None
    return Observed(settings, np.empty(0), means[:, None], len(values), scatter, notes)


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
