"""Side effects that passed their limits, as a journal has them. The gate keeps them with the subject."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stimloop.daemon.study import Study
from stimloop.daemon.trial import Trial
from stimloop.firmware_bridge.stimulus import Stimulus
from stimloop.safety.harm import check_barred, side_effect_of


class PastLimit(NamedTuple):
    key: str
    name: str
    value: float
    id: str  # of the stimulus
    train: Stimulus
    amended: bool = False  # to a value within the limit

    def bars(self, train: Stimulus) -> bool:
        side_effect = side_effect_of(self.train, self.key, self.id, self.name, self.value)
        return not self.amended and any(check_barred(train, side_effect))


class PastLimits:
    """Voiding a trial changes nothing here."""

    def __init__(self) -> None:
        self._by_trial: dict[tuple[int, str], list[PastLimit]] = {}

    def __iter__(self) -> Iterator[PastLimit]:
        return (each for in_turn in self._by_trial.values() for each in in_turn)

    def note(self, study: Study, trial: Trial, values: Mapping[str, float]) -> None:
        """Take in what was answered, measured or amended."""
        for place, name in enumerate(study.side_effects):
            if name not in values or not trial.block.train.channels:
                continue
            earlier = self._by_trial.get((trial.number, name), [])
            stands = bool(earlier) and not earlier[-1].amended
            if not study.passed({name: values[name]}):
                if stands:
                    earlier[-1] = earlier[-1]._replace(amended=True)
            elif not stands:
                key = f"{trial.block.id}-{place}-{len(earlier)}"
                new = PastLimit(key, name, values[name], trial.block.id, trial.block.train)
                self._by_trial[trial.number, name] = [*earlier, new]
