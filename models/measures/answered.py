"""Ratings and choices. Any other number from a person or a script is a plain `Measure`."""

import reprlib
from types import MappingProxyType

import numpy as np

from stimloop.models.measures.base import Measure


class Rating(Measure, frozen=True):
    label, whole = "rating", True
    kind: str = "rating"

    def __post_init__(self) -> None:
        if self.low is None or self.high is None:
            raise ValueError("a rating needs low and high, the ends of its scale")
        super().__post_init__()

    def checked(self, answer: object, what: str = "the response") -> float:
        if not (value := super().checked(answer, what)).is_integer():
            raise ValueError(f"a rating is a whole number from {self.low:g} to {self.high:g}, not {value:g}")
        return value


class Choice(Measure, frozen=True):
    def __post_init__(self) -> None:
        if (self.low, self.high, self.baseline) != (None, None, None):
            raise ValueError(f"a {self.kind} is answered in words; remove low, high and baseline")
        super().__post_init__()

    def checked(self, answer: object, what: str = "the response") -> float:
        said = answer.strip().lower() if isinstance(answer, str) else ""
        if isinstance(answer, bool | np.bool_):
            said = "yes" if answer else "no"
        if said not in self.words:
            raise ValueError(f"{what} must be one of {', '.join(self.words)}; not {reprlib.repr(answer)}")
        return self.words[said]


class Preference(Choice, frozen=True):
    label, stimuli, strategies = "strength on the model's scale", 2, ("default", "brochu", "random")
    words = MappingProxyType({"first": 1.0, "second": 0.0, "tie": 0.5})
    kind: str = "preference"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.goal == "target":
            raise ValueError('a preference has no scale for a target; use goal = "maximize" or "minimize"')


class Detection(Choice, frozen=True):
    label, strategies = "chance of a yes", ("default", "bisection")
    words = MappingProxyType({"yes": 1.0, "no": 0.0})
    kind: str = "detection"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.goal == "minimize":
            raise ValueError('a detection study finds a threshold; remove goal, or use goal = "target"')
        if self.target is not None and not 0.05 <= self.target <= 0.95:
            raise ValueError("a detection's target is the probability of a yes, from 0.05 to 0.95")

    @property
    def seeks_curve(self) -> bool:
        return True
