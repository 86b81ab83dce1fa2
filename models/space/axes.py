"""The search space. A *setting* is a row of values, one for each coordinate (an electrode or a scalar)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from stimloop.models.arrays import Bools, Floats
from stimloop.models.measures.base import finite
from stimloop.models.problem import MAX_COORDINATES, Limit, Parameter, Problem

Params = dict[str, Any]  # a number, or a list with one for each electrode


@dataclass(frozen=True)
class Axis:
    """One parameter, and where it sits in a setting."""

    name: str
    spec: Parameter
    levels: Floats  # ascending
    columns: range

    @property
    def span(self) -> slice:
        """The columns, for a view in place of a copy."""
        return slice(self.columns.start, self.columns.stop)

    @property
    def is_site(self) -> bool:
        """A choice of where to stimulate."""
        return bool(self.spec.sites) or self.name.lower() in ("electrode", "channel", "contact")

    @property
    def is_amplitude(self) -> bool:
        return self.name.lower().endswith(("_ua", "_ma", "_v", "_mv"))

    @property
    def is_strength(self) -> bool:
        """Whether its unit says that more is a stronger stimulus."""
        by_unit = self.is_amplitude or self.name.lower().endswith(("_us", "_ms", "_s", "_count"))
        return by_unit and 0 <= self.levels[0] < self.levels[-1] and not (self.spec.period or self.is_site)

    @property
    def is_dose(self) -> bool:
        """Whether more of it delivers more charge."""
        is_rate = self.name.lower().endswith("_hz") and 0 <= self.levels[0] < self.levels[-1]
        return bool(self.is_strength or is_rate)

    @property
    def can_silence(self) -> bool:
        """Whether there is no output when it is 0."""
        return self.is_amplitude or self.name.lower().endswith("_hz")

    def features(self, values: Floats) -> Floats:
        """Map values to what the kernel sees, about one unit across. Adds a last axis."""
        spec = self.spec
        if spec.sites:
            places = np.array(spec.sites)[np.argsort(spec.values)]
            places = (places - places.min(axis=0)) / (np.ptp(places, axis=0).max() or 1.0)
            return np.asarray(places[np.searchsorted(self.levels, values)])
        if spec.period:
            angle = 2 * np.pi * values / spec.period
            return np.stack([np.cos(angle) / 2, np.sin(angle) / 2], axis=-1)
        ends = np.array(spec.bounds)
        if spec.scale == "log":
            least = ends[0]
            if not least:  # 0 sits one average step below the lowest other value
                positive = self.levels[1:]
                least = positive[0] / max(1.1, (ends[1] / positive[0]) ** (1 / len(positive)))
            values, ends = np.log(np.maximum(values, least)), np.log([least, ends[1]])
        return np.asarray((values - ends[0]) / (ends[1] - ends[0] or 1.0))[..., None]


class Space:
    def __init__(self, problem: Problem) -> None:
        if sum(len(spec.electrodes) or 1 for spec in problem.parameters.values()) > MAX_COORDINATES:
            raise ValueError(f"a study can search at most {MAX_COORDINATES} values; search fewer")
        problem.check_kind()
        self.problem = problem
        self.axes: dict[str, Axis] = {}
        self.names: list[str] = []  # one for each coordinate, as in exported tables
        self.limits = list(problem.limits)
        for name, spec in problem.parameters.items():
            first = len(self.names)
            self.names += [f"{name}_{electrode}" for electrode in spec.electrodes] or [name]
            self.axes[name] = Axis(name, spec, _levels(spec), range(first, len(self.names)))
            if spec.max_total is not None:
                label = f"max_total = {spec.max_total:g} of {name}"
                self.limits.append(Limit(spec.max_total, sum=(name,), name=label))
        self.axis_of = [axis for axis in self.axes.values() for _ in axis.columns]
        self.size = math.prod(len(axis.levels) for axis in self.axis_of)
        self.arrays = [axis for axis in self.axes.values() if axis.spec.electrodes]
        self.doses = [axis for axis in self.axes.values() if axis.is_dose]
        self._columns = {name: range(j, j + 1) for j, name in enumerate(self.names)}
        if len(self._columns) < len(self.names):
            raise ValueError("a parameter is named like one electrode of another; rename it")
        self._columns |= {name: axis.columns for name, axis in self.axes.items()}

    def columns(self, name: str) -> range:
        if name not in self._columns:
            raise ValueError(f"{name} is not a searched parameter; those are {', '.join(self.axes)}")
        return self._columns[name]

    def features(self, settings: Floats, of: Callable[[Axis, Floats], Floats] = Axis.features) -> Floats:
        blocks = [of(axis, settings[:, axis.span]) for axis in self.axes.values()]
        return np.hstack([block.reshape(len(block), block.shape[1] * block.shape[2]) for block in blocks])

    def covariate_features(self, values: Floats) -> Floats:
        ends = [(each.low, each.high) for each in self.problem.covariates.values()]
        low, high = np.reshape(ends, (-1, 2)).T
        return np.asarray((values - low) / (high - low))

    def charge(self, setting: Floats) -> float:
        """In proportion to a train's charge. With a count of pulses, the frequency makes no difference."""
        counted = any(name.endswith("_count") for name in self.axes)
        doses = [axis for axis in self.axes.values() if (axis.is_strength if counted else axis.is_dose)]
        return math.prod(float(setting[axis.columns].sum()) for axis in doses)

    def silent(self, settings: Floats) -> Bools:
        """Whether each gives no output: every amplitude is 0, or every frequency."""
        silent = np.zeros(len(settings), bool)
        for amplitude in (True, False):
            columns = [axis.can_silence and axis.is_amplitude == amplitude for axis in self.axis_of]
            silent |= any(columns) & ~settings[:, columns].any(axis=1)
        return silent

    def canonical(self, settings: Floats) -> Floats:
        """Rows that are equal where the stimuli are: phases are within one period, and no output is zeros."""
        same = settings + 0.0
        for j, axis in enumerate(self.axis_of):
            if period := axis.spec.period:
                same[:, j] = np.round(same[:, j] % period, 9) % round(period, 9)
        same[self.silent(settings)] = 0
        return same

    def distinct(self, settings: Floats) -> Floats:
        """The first setting for each stimulus, in order."""
        firsts: dict[bytes, int] = {}
        for i, row in enumerate(self.canonical(settings)):
            firsts.setdefault(row.tobytes(), i)
        return settings[list(firsts.values())]

    def edges(self, setting: Floats) -> tuple[str, ...]:
        """A note for each bound that the setting touches."""
        notes = []
        for name, axis in self.axes.items():
            values = setting[axis.columns]
            if axis.spec.sites or axis.spec.period or len(axis.levels) < 3:
                continue
            if values.max() == axis.levels[-1]:
                notes.append(f"{name} is at its upper bound of {values.max():g}")
            elif not axis.spec.electrodes and values[0] == axis.levels[0]:
                notes.append(f"{name} is at its lower bound of {values[0]:g}")
            if axis.spec.max_total and np.isclose(values.sum(), axis.spec.max_total):
                notes.append(f"{name} is at its max_total of {axis.spec.max_total:g}")
        return tuple(notes)

    def feature_axes(self) -> list[Axis]:
        """The parameter that each feature comes from."""
        return [axis for axis in self.axis_of for _ in axis.features(axis.levels[0])]

    def params(self, setting: Floats | Sequence[float]) -> Params:
        values = [int(value) if value.is_integer() else value for value in np.asarray(setting).tolist()]
        return {
            name: values[axis.span] if axis.spec.electrodes else values[axis.columns.start]
            for name, axis in self.axes.items()
        }

    def setting(self, params: Mapping[str, Any]) -> Floats:
        """The inverse of `params`. Values may lie between steps, but not outside their range."""
        if set(params) != set(self.axes):
            raise ValueError(f"give exactly {', '.join(self.axes)}; got {', '.join(params) or 'none'}")
        row: list[float] = []
        for name, axis in self.axes.items():
            spec, (low, high) = axis.spec, axis.spec.bounds
            given = params[name] if spec.electrodes else [params[name]]
            if not isinstance(given, list | tuple | np.ndarray) or len(given) != len(axis.columns):
                raise ValueError(f"{name} needs a list of {len(axis.columns)} values, one for each electrode")
            for value in (finite(each, name) for each in given):
                if spec.sites and value not in spec.values:
                    raise ValueError(f"{name} = {value:g} is not one of the study's values")
                if not (low <= value <= high or (spec.electrodes and value == 0)):
                    raise ValueError(f"{name} = {value:g} is outside the study's {low:g} to {high:g}")
                row.append(value)
        return np.array(row)


def _levels(spec: Parameter) -> Floats:
    if spec.values:
        return np.array(sorted(spec.values), dtype=float)
    # Decimal, so that three steps of 0.1 make 0.3.
    low, high = (Decimal(str(end)) for end in spec.bounds)
    if spec.step:
        step = Decimal(str(spec.step))
        return np.array([float(low + i * step) for i in range(int((high - low) / step) + 1)])
    # With no step given, use round numbers: these include the multiples of any device's step.
    if spec.scale == "log":
        powers = range(low.adjusted() - 2, high.adjusted() - 1)
        inner = [Decimal(digits).scaleb(power) for power in powers for digits in range(100, 1000)]
    else:
        step = Decimal(1).scaleb((high - low).adjusted() - 3)
        inner = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return np.unique([float(level) for level in (low, high, *inner) if low <= level <= high])
