"""Earlier trials, from a table or a session, matched to the present study for a warm start."""

import re
import warnings
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from stimloop.daemon.session.state import Session
from stimloop.daemon.study import units
from stimloop.daemon.study.schema import SEARCHABLE, Study
from stimloop.daemon.tables.reading import MISSING, headings, read_cells, read_columns
from stimloop.models.history import History
from stimloop.models.problem import MAX_TRIALS
from stimloop.models.space.axes import Params, Space
from stimloop.service.errors import Refusal

MAX_SOURCES, MAX_VALUES = 8, 1_000_000  # the second in all: trials × values searched

Trials = tuple[tuple[Params, float], ...]


class Earlier(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(max_length=300)]
    columns: list[str]  # as in an export
    rows: Annotated[list[list[float]], Meta(max_length=MAX_TRIALS)]  # a value for each, then the response


def read_trials(path: str | PathLike[str], study: Study) -> Trials:
    """A table's trials, as one of `Optimizer`'s `warm_start`. It warns if some do not fit the study."""
    trials, note = matched(table := of_table(Path(path), study), study)
    if len(trials) < len(table.rows):
        warnings.warn(note, stacklevel=2)
    return trials


def of_table(path: Path, study: Study) -> Earlier:
    needed = [name for name, spec in study.parameters.items() if not spec.electrodes]
    arrays = [name.lower() for name in study.parameters if name not in needed]
    present = headings(path, [*needed, "response"])
    units.require_no_milliamps(path, present, study)
    others = [
        each
        for each in present
        if (each in SEARCHABLE and each not in study.parameters) or _array_of(each) in arrays
    ]
    spelt = {name.lower(): name for name in Space(study).names}
    columns, rows = [*needed, *(spelt.get(each, each) for each in others)], list[list[float]]()
    # Counted as text first, so that a long table is refused before all of it is read.
    filled = (
        [cell.lower() not in MISSING for cell in row] for _, row in read_cells(path, [*columns, "response"])
    )
    if any(islice((True for row in filled if row[-1] and any(row[:-1])), MAX_TRIALS, None)):
        raise Refusal(f"{path}: a warm start takes at most {MAX_TRIALS} trials from a table; shorten it")
    for line, (*values, response) in read_columns(path, [*columns, "response"]):
        if response is None or all(each is None for each in values):  # no score, or a sham
            continue
        if None in values:
            raise Refusal(f"{path}, line {line}: {columns[values.index(None)]} is empty; fill it in")
        try:
            row = [*(each or 0.0 for each in values), study.response.checked(response)]
        except ValueError as error:
            raise Refusal(f"{path}, line {line}: {str(error).partition(';')[0]}") from None
        rows.append([int(each) if each.is_integer() else each for each in row])  # a shorter message
    return Earlier(path.name, columns, rows)


def of_session(number: int, session: Session, study: Study) -> Earlier:
    for key in ("kind", "low", "high"):
        if (then := getattr(session.study.response, key)) != (now := getattr(study.response, key)):
            raise Refusal(f"session {number} has [response] {key} = {then}, not {now}; leave it out")
    if session.questionnaire and session.questionnaire.saw_nothing:
        raise Refusal(f"in session {number} the subject saw nothing, so it holds guesses; leave it out")
    fixed = {name: value for name, value in session.trains.fixed.items() if name in study.parameters}
    history = session.history()
    pairs = zip(history.settings.tolist(), history.responses.tolist(), strict=True)
    rows = [[*setting, *fixed.values(), response] for setting, response in pairs]
    return Earlier(f"session {number}", [*session.space.names, *fixed], rows)


def matched(earlier: Earlier, study: Study) -> tuple[Trials, str]:
    """The trials that this study could have held, and a note of how many. An unnamed electrode was off."""
    space, trials, cause = Space(study), [], ""
    for name, axis in space.axes.items():
        if set(earlier.columns).isdisjoint(names := [space.names[j] for j in axis.columns]):
            wanted = f"column like {names[0]}, so it shares no electrode" if axis.spec.electrodes else name
            raise Refusal(f"{earlier.name} has no {wanted}; a warm start needs the study's parameters")
    # What the study does not search, it holds at one value: 0 for an electrode that it lacks.
    held = {name: getattr(study.stimulus, name) if name in SEARCHABLE else 0 for name in earlier.columns}
    held = {name: held[name] for name in sorted(held.keys() - set(space.names)) if held[name] is not None}
    if any(len(row) != len(earlier.columns) + 1 for row in earlier.rows):
        raise Refusal(f"{earlier.name}: each row needs a value for each column, and then the response")
    units.require_like_study(earlier.name, earlier.columns, earlier.rows, study)
    for row in earlier.rows:
        values = dict(zip(earlier.columns, row, strict=False))
        params = space.params([float(values.get(name, 0)) for name in space.names])
        try:
            space.setting(params)
            if other := next((name for name in held if values[name] != held[name]), None):
                raise ValueError(f"{other} = {values[other]:g} is not in this study")
            trials.append((params, float(row[-1])))
        except ValueError as error:
            cause = cause or f"; the others are outside the study, as where {error}"
    counted = f"{len(trials)} of the {len(earlier.rows)} scored trials of {earlier.name}{cause}"
    try:
        History.elsewhere(space, trials)
    except ValueError as error:
        raise Refusal(f"{str(error).removesuffix('; answer again')}. It found {counted}") from None
    afresh = "; side effects are learned afresh" * bool(study.side_effects)
    return tuple(trials), f"the warm start uses {counted}{afresh}"


def require_small(sources: Sequence[Earlier], study: Study) -> None:
    if (count := sum(len(each.rows) for each in sources) * len(Space(study).names)) > MAX_VALUES:
        raise Refusal(
            f"a warm start holds at most {MAX_VALUES} values in all, not {count}; give fewer trials"
        )


def _array_of(column: str) -> str:
    return re.sub(r"_\d+$", "", column) if re.search(r"_\d+$", column) else ""
