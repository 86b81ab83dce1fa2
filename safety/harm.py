"""What has harmed a subject, and what that rules out until it is lifted. No I/O.

Each harm has a key and each lift names keys. So the copies in a ledger, a witness and a journal can be
put together in any order, and nothing is lost or counted twice.
"""

from collections.abc import Iterable, Iterator

from stimloop.firmware_bridge.stimulus import Stimulus
from stimloop.safety.checks import Strength, Violation, check_strength, on_electrodes, strength, violation
from stimloop.safety.records import Adverse, Harm, Hold, Lifted, SideEffect
from stimloop.safety.views import Standing

BAR_MARGIN_PERCENT = 5  # so that a device's rounding, or a hair less of one thing, is no way round a bar


class Harms:
    def __init__(self, events: Iterable[object] = ()) -> None:
        self.events: list[Harm | Lifted] = []
        self._keys: set[str] = set()
        self._lifted: set[str] = set()
        for event in events:
            if isinstance(event, Harm | Lifted):
                self.add(event)

    def lacks(self, event: Harm | Lifted) -> bool:
        if isinstance(event, Lifted):
            return not self._lifted.issuperset(event.keys)
        return event.key not in self._keys

    def add(self, event: Harm | Lifted) -> None:
        if not self.lacks(event):
            return
        self.events.append(event)
        if isinstance(event, Lifted):
            self._lifted.update(event.keys)
        else:
            self._keys.add(event.key)

    @property
    def in_force(self) -> list[Harm]:
        return [each for each in self.events if isinstance(each, Harm) and each.key not in self._lifted]

    @property
    def holds(self) -> list[Hold]:
        return [each for each in self.in_force if isinstance(each, Hold)]

    @property
    def standing(self) -> Standing:
        ceilings = [each.ceiling for each in self.in_force if isinstance(each, Adverse)]
        return Standing(
            ceiling=Strength(*map(min, zip(*ceilings, strict=True))) if ceilings else None,
            adverse=tuple(each for each in self.events if isinstance(each, Adverse)),
            barred=tuple(each for each in self.in_force if isinstance(each, SideEffect)),
        )


def ceiling_below(trains: Iterable[Stimulus], margin_percent: int) -> Strength:
    measures = zip(*map(strength, trains), strict=True)
    return Strength(*(min(values) * (100 - margin_percent) // 100 for values in measures))


def side_effect_of(train: Stimulus, key: str, id: str, name: str, value: float) -> SideEffect:
    electrodes = tuple(electrode for electrode, given in on_electrodes(train) if given.phase_fc)
    return SideEffect(key, id, name, value, electrodes, strength(train))


def check_harm(train: Stimulus, standing: Standing) -> Iterator[Violation]:
    if standing.ceiling is not None:
        yield from check_strength(train, standing.ceiling, "adverse_ceiling")
    for side_effect in standing.barred:
        yield from check_barred(train, side_effect)


def barred_from(side_effect: SideEffect) -> Strength:
    return Strength(*(value * (100 - BAR_MARGIN_PERCENT) // 100 for value in side_effect.strength))


def check_barred(train: Stimulus, side_effect: SideEffect) -> Iterator[Violation]:
    """Barred is as much charge on those electrodes: in a phase, in a second and in a train, all three."""
    there, harmful = set(side_effect.electrodes), barred_from(side_effect)
    total_fc = sum(given.phase_fc for electrode, given in on_electrodes(train) if electrode in there)
    if (
        total_fc > harmful.total_fc
        and total_fc * train.pulse_count > harmful.train_fc
        and total_fc * train.frequency_millihz // 1000 > harmful.second_fc
    ):
        rule = f"side_effect {side_effect.name} = {side_effect.value:g}"
        yield violation(rule, total_fc, harmful.total_fc, "nC", side_effect.electrodes[0])
