"""Reads the harm in records of version 1 as the present version would have stored it."""

from collections import Counter
from fractions import Fraction

from msgspec.structs import replace

from stimloop.safety import records
from stimloop.safety.checks import Strength, strength
from stimloop.safety.constants import UNBOUNDED


class Upgrader:
    """Give it one file's events, in order. The keys that it makes are the same for a ledger and a journal."""

    def __init__(self) -> None:
        self._strengths: dict[str, Strength] = {}  # by the id of each train
        self._marked = Counter[str]()
        self._keys: list[str] = []

    def __call__(self, event: records.Event) -> records.Event:
        match event:
            case records.Intent(id, _, train):
                self._strengths[id] = strength(train)
            case records.Recalled(intent) | records.Recovered(last=intent) if intent:
                self(intent)
            case records.Adverse(_, id, ceiling, key):
                if not key:
                    self._marked[id] += 1
                    self._keys.append(key := f"{id}-{self._marked[id]}")
                return replace(event, ceiling=self._completed(ceiling, id), key=key)
            case records.Lifted(keys=()):
                return replace(event, keys=tuple(self._keys))
        return event

    def _completed(self, ceiling: Strength, id: str) -> Strength:
        """Hold the peak and the charge per second by the margin that the ceiling shows."""
        blamed = self._strengths.get(id)
        if ceiling.pulse_na != UNBOUNDED or blamed is None:
            return ceiling
        # Where several trains shared the blame, another may have set some of the measures lower.
        share = max(Fraction(most, given) for most, given in zip(ceiling[:4], blamed, strict=False) if given)
        return ceiling._replace(
            pulse_na=int(blamed.pulse_na * share), second_fc=int(blamed.second_fc * share)
        )
