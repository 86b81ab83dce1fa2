"""Runs from a plain table of trials: our own export, or anyone's."""

import re
from argparse import Namespace
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stimloop.analysis.options import named
from stimloop.analysis.run import MAX_RUNS, Run, measures_of
from stimloop.daemon.session.trial import OPENING
from stimloop.daemon.study.measure_kinds import BUILT_IN, measure_of
from stimloop.daemon.study.schema import SEARCHABLE, Study
from stimloop.daemon.tables.reading import heading, headings, read_cells, read_columns
from stimloop.models.history import USUAL_TRIAL_S, History, Observation
from stimloop.models.problem import Problem
from stimloop.models.space.axes import Space
from stimloop.service import settings
from stimloop.service.errors import Refusal

MAX_ROWS = 100_000
FEW_LEVELS = 12  # a column with no more is a list of values, not a range
LABELS = ("subject", "montage", "session", "origin", "block", "time_utc")
WORDS = {name: kind.words for name, kind in BUILT_IN.items() if kind.words}
MEASURES = ("current_ua", "heart_rate", "ecap")
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
CODES = {"1": 1.0, "true": 1.0, "0": 0.0, "false": 0.0, "1.0": 1.0, "0.0": 0.0, "0.5": 0.5, "0,5": 0.5}


class Row(NamedTuple):
    line: int
    labels: dict[str, str]
    numbers: dict[str, float | None]
    stimuli: list[list[float]]  # two for a pair
    response: float


class Sheet:
    """A table's columns, under our names for them."""

    def __init__(self, path: Path, args: Namespace) -> None:
        self.path, self._renamed = path, named(args.column, "--column")
        self._renamed.setdefault("response", args.response)
        self.headings = headings(path, list(dict.fromkeys(self._renamed.values())))
        self.asked = set(self._renamed)

    def has(self, name: str) -> bool:
        return heading(self._renamed.get(name, name)) in self.headings

    def texts(self, names: list[str]) -> dict[int, dict[str, str]]:
        found = {}
        for line, cells in read_cells(self.path, [self._renamed.get(name, name) for name in names]):
            found[line] = dict(zip(names, cells, strict=True))
            if len(found) > MAX_ROWS:
                raise Refusal(f"{self.path}: an analysis takes at most {MAX_ROWS} rows; shorten it")
        return found

    def numbers(self, names: list[str]) -> dict[int, dict[str, float | None]]:
        rows = read_columns(self.path, [self._renamed.get(name, name) for name in names])
        return {line: dict(zip(names, cells, strict=True)) for line, cells in rows}


def runs_of_table(path: Path, args: Namespace) -> list[Run]:
    if args.study and (
        args.parameters or args.kind or args.scale or args.minimize or args.target is not None
    ):
        raise Refusal("a study names its own parameters, kind, scale and goal; give either it or those")
    if args.stimuli and not args.pair:
        raise Refusal("--stimuli needs --pair, the two columns that name them")
    sheet, study = Sheet(path, args), Study.load(args.study) if args.study else None
    where = named(args.where, "--where")
    texts = sheet.texts(
        ["response", *filter(sheet.has, LABELS), *where, *(args.pair if args.stimuli else [])]
    )
    texts = {
        line: cells
        for line, cells in texts.items()
        if all(_same(cells[name], value) for name, value in where.items())
        and cells.get("origin") not in ("sham", *OPENING)
    }
    kind = study.response.kind if study else _kind(texts, args)
    names = Space(study).names if study else _parameters(sheet, args)
    others = [*study.side_effects, *study.covariates] if study else []
    if unknown := sheet.asked - set(known := [*names, *others, *LABELS, *MEASURES, "trial", "response"]):
        raise Refusal(f"--column {min(unknown)} is not used here; {settings.suggest(min(unknown), known)}")
    rows = _rows(sheet, texts, names, others, kind, args)
    if not rows:
        raise Refusal(f"{path} has no trial with a response" + "; check --where" * bool(where))
    _require_trials(path, rows)
    space = Space(study or _problem(rows, names, kind, args))
    groups, text = defaultdict(list), settings.read_text(args.study) if study else None
    for row in rows:
        groups[tuple(row.labels.get(name) or None for name in LABELS[:3])].append(row)
    if len(groups) > MAX_RUNS:
        raise Refusal(f"{path} has over {MAX_RUNS} subjects and montages; choose some with --where")
    return [_run(path, space, names, labels, members, text) for labels, members in groups.items()]


def _require_trials(path: Path, rows: list[Row]) -> None:
    """A spreadsheet's row of totals, or its merged cells, would otherwise pass for another subject."""
    for name in LABELS[:3]:
        filled = any(row.labels.get(name) for row in rows)
        for row in rows if filled else ():
            if (cell := row.labels[name]).lower() in ("", *SUMMARIES):
                problem = f"{cell} is a summary; remove that row" if cell else f"{name} is empty; fill it in"
                raise Refusal(f"{path}, line {row.line}: {problem}")


def _same(cell: str, value: str) -> bool:
    return cell.casefold().removesuffix(".0") == value.casefold().removesuffix(".0")


def _kind(texts: dict[int, dict[str, str]], args: Namespace) -> str:
    said = {cells["response"].lower() for cells in texts.values()}
    worded = next((kind for kind, words in WORDS.items() if said & words.keys()), None)
    return str(args.kind or ("preference" if args.pair else "rating" if args.scale else worded or "value"))


def _parameters(sheet: Sheet, args: Namespace) -> list[str]:
    if args.parameters:
        return list(dict.fromkeys(map(heading, args.parameters)))
    if args.stimuli:
        return headings(Path(args.stimuli), [])[1:]
    suffix = f"_{heading(args.pair[0])}" if args.pair else ""
    found = [name for name in SEARCHABLE if sheet.has(name + suffix)]
    found += [each for each in sheet.headings if re.fullmatch(r"current_ua_\d+", each) and not args.pair]
    if not found:
        raise Refusal(f"{sheet.path}: no column is known as a parameter; give --parameters or --study")
    return found


def _rows(
    sheet: Sheet,
    texts: dict[int, dict[str, str]],
    names: list[str],
    others: list[str],
    kind: str,
    args: Namespace,
) -> list[Row]:
    """One for each trial with a response."""
    blocks = [[f"{name}_{suffix}" for name in names] for suffix in args.pair] if args.pair else [names]
    blocks, listed = ([], _stimuli(Path(args.stimuli), names)) if args.stimuli else (blocks, {})
    needed = [*(name for block in blocks for name in block), *others]
    extra = [*filter(sheet.has, ("trial", *MEASURES)), *["response"] * (kind not in WORDS)]
    numbers, rows = sheet.numbers(list(dict.fromkeys([*needed, *extra])) or ["response"]), []
    for line, cells in texts.items():
        values, at = numbers[line], f"{sheet.path}, line {line}"
        response = _choice(cells["response"], kind, at) if kind in WORDS else values["response"]
        if response is None or (blocks and all(values[name] is None for name in blocks[0])):  # or a sham
            continue
        if empty := [name for name in needed if values[name] is None]:
            raise Refusal(f"{at}: {empty[0]} is empty; fill it in")
        stimuli = [[values[name] or 0.0 for name in block] for block in blocks]
        for key in (cells[name] for name in args.pair) if args.stimuli else ():
            if key not in listed:
                raise Refusal(f"{at}: {args.stimuli} does not list {key!r}; add it there")
            stimuli.append(listed[key])
        rows.append(Row(line, cells, values, stimuli, response))
    if kind != "preference" and args.pair:
        raise Refusal(f"--pair is for a preference, not a {kind}")
    return _joined(sheet, rows) if kind == "preference" and not args.pair else rows


def _choice(cell: str, kind: str, at: str) -> float | None:
    codes = dict(WORDS[kind]) | {
        code: value for code, value in CODES.items() if value in WORDS[kind].values()
    }
    if cell and cell.lower() not in codes:
        raise Refusal(f"{at}: the response must be {', '.join(WORDS[kind])}, 1 or 0; not {cell[:40]!r}")
    return codes.get(cell.lower())


def _stimuli(path: Path, names: list[str]) -> dict[str, list[float]]:
    keys, found = dict(read_cells(path, [headings(path, names)[0], *names])), {}
    for line, values in read_columns(path, names):
        if None in values or keys[line][0] in found:
            raise Refusal(f"{path}, line {line}: give each stimulus once, with every parameter")
        found[keys[line][0]] = [each or 0.0 for each in values]
    return found


def _joined(sheet: Sheet, rows: list[Row]) -> list[Row]:
    """As in an export: a pair is two rows, with one trial number and one response."""
    if not (sheet.has("block") and sheet.has("trial")):
        raise Refusal(f"{sheet.path}: a preference needs the columns trial and block, or else --pair")
    trials, pairs = defaultdict(list), []
    for row in rows:
        trials[row.numbers["trial"], *map(row.labels.get, LABELS[:3])].append(row)
    for members in trials.values():
        first, *rest = sorted(members, key=lambda row: row.labels["block"])
        if (
            len(rest) != 1
            or rest[0].labels["block"] == first.labels["block"]
            or rest[0].response != first.response
        ):
            raise Refusal(f"{sheet.path}, line {first.line}: a pair takes two blocks with the same response")
        pairs.append(first._replace(stimuli=first.stimuli + rest[0].stimuli))
    return pairs


def _problem(rows: list[Row], names: list[str], kind: str, args: Namespace) -> Problem:
    """A study that spans the table. A column that never varies is not a parameter."""
    columns = dict(zip(names, np.array([each for row in rows for each in row.stimuli]).T, strict=True))
    array = [name for name in names if re.fullmatch(r"current_ua_(0|[1-9]\d*)", name)]
    parameters: dict[str, dict[str, object]] = {}
    if array:
        currents = np.array([columns.pop(name) for name in array])
        electrodes = [int(name.rpartition("_")[2]) for name in array]
        most, total = float(currents.max()), float(currents.sum(axis=0).max())
        parameters["current_ua"] = {"electrodes": electrodes, "low": 0, "high": most, "max_total": total}
        if not (currents % 1).any():
            parameters["current_ua"]["step"] = 1
    for name, values in columns.items():
        if len(levels := np.unique(values).tolist()) < 2:
            continue
        listed = len(levels) <= FEW_LEVELS or kind == "preference" or name == "electrode"
        parameters[name] = {"values": levels} if listed else {"low": levels[0], "high": levels[-1]}
        if name == "phase_deg":
            parameters[name]["period"] = 360
        elif name == "frequency_hz" and kind == "preference":
            parameters[name]["scale"] = "log"
    if not parameters:
        raise Refusal(f"none of {', '.join(names)} varies; name the columns that do with --parameters")
    if kind == "rating" and not args.scale:
        raise Refusal("a rating needs --scale LOW HIGH, the ends of its scale")
    goal = "minimize" if args.minimize else "maximize" if args.target is None else "target"
    low, high = args.scale or (None, None)
    response = {"kind": kind, "low": low, "high": high, "goal": goal, "target": args.target}
    return settings.convert({"parameters": parameters, "response": measure_of(response, "response")}, Problem)


def _run(
    path: Path,
    space: Space,
    names: list[str],
    labels: tuple[str | None, ...],
    rows: list[Row],
    study: str | None,
) -> Run:
    problem, columns = space.problem, [names.index(name) for name in space.names]
    numbers = [row.numbers.get("trial") for row in rows]
    if not all(each is not None and each.is_integer() for each in numbers) or len(set(numbers)) < len(rows):
        numbers = [*range(1, len(rows) + 1)]
    told, validation, last = {}, [], None
    for number, row in sorted(zip((int(each or 0) for each in numbers), rows, strict=True)):
        try:
            stimuli = [space.setting(space.params([each[j] for j in columns])) for each in row.stimuli]
            problem.response.checked(problem.response.word(row.response))
            sides = {name: row.numbers[name] or 0.0 for name in problem.side_effects}
            since_s = _since_s(last or row, row)
        except ValueError as error:
            raise Refusal(f"{path}, line {row.line}: {str(error).partition(';')[0]}") from None
        covariates = [row.numbers[name] or 0.0 for name in problem.covariates]
        setting = np.array(stimuli) if problem.response.paired else stimuli[0]
        trial = Observation(setting, row.response, [*sides.values()], covariates, since_s)
        if tests := row.labels.get("origin") == "validation":
            validation.append(trial)
        if not tests or problem.passed({"response": row.response, **sides}):  # as `Trial.teaches`
            told[number], last = (trial, row), row
    history = History.of(space, [trial for trial, _ in told.values()])
    given = {
        name: np.array([row.numbers[name] for _, row in told.values()], float)  # NaN where empty
        for name in MEASURES
        if name in rows[0].numbers
    }
    measures = given | measures_of(space, history, given.get("current_ua"))
    title = str(path) + f" ({', '.join(filter(None, labels))})" * any(labels)
    return Run(title, space, history, list(told), labels[0], labels[1], study, measures, validation)


def _since_s(before: Row, row: Row) -> float:
    if not all(times := [each.labels.get("time_utc", "") for each in (before, row)]):
        return USUAL_TRIAL_S
    earlier, later = (datetime.fromisoformat(each).timestamp() for each in times)
    return round(later - earlier, 1)
