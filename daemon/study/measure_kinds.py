"""Turns a study's table into a measure of the kind that it names: ours, or one that a lab has installed."""

from importlib.metadata import entry_points

from stimloop.models.measures.answered import Detection, Preference, Rating
from stimloop.models.measures.base import Measure
from stimloop.models.measures.recorded import Ecap, Emg, HeartRateChange
from stimloop.service import settings

GROUP = "stimloop.measures"  # of the entry points through which a lab adds its own
BUILT_IN: dict[str, type[Measure]] = {
    "value": Measure,
    "rating": Rating,
    "preference": Preference,
    "detection": Detection,
    "heart_rate": HeartRateChange,
    "ecap": Ecap,
    "emg": Emg,
}


def measure_of(table: object, where: str) -> Measure:
    if isinstance(table, Measure):
        return table
    if not isinstance(table, dict) or "kind" not in table:
        raise ValueError(f"[{where}] kind is missing; add it to this table, as one of {', '.join(BUILT_IN)}")
    kind, keys = _kind(str(table["kind"]), where), dict(table)
    # Journals hold the text of their studies, and every kind once took these two keys and ignored them.
    if "heart_rate" not in kind.__struct_fields__:
        keys.pop("heart_rate", None)
    if keys.get("per_current") is False and "per_current" not in kind.__struct_fields__:
        del keys["per_current"]
    return settings.convert(keys, kind, where)


def _kind(name: str, where: str) -> type[Measure]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name not in (added := entry_points(group=GROUP)).names:
        hint = settings.suggest(name, {*BUILT_IN, *added.names})
        raise ValueError(f"[{where}.kind] {name!r} is not known; {hint} A lab's own kind must be installed")
    try:
        kind = added[name].load()
    except Exception as error:  # it is someone else's code
        raise ValueError(f"[{where}.kind] {added[name].value} cannot be loaded: {error!r}") from None
    if not (isinstance(kind, type) and issubclass(kind, Measure)):
        raise ValueError(f"[{where}.kind] {added[name].value} must be a subclass of stimloop.Measure")
    return kind
