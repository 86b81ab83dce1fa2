"""The side-effect questionnaire that follows a run, with the items of Lorenz et al."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from stimloop.service.errors import Refusal
from stimloop.service.settings import require_known

ITEMS = (
    "pain",
    "burning",
    "warmth",
    "itching",
    "pinching",
    "metallic_taste",
    "fatigue",
    "performance",
    "other",
)

STRONG = 3  # an intensity from which the subject is held until someone has reviewed it

Grade = Annotated[int, Meta(ge=0, le=4)]  # none to severe
Grades = dict[str, tuple[Grade, Grade]]  # each item's intensity and duration


def completed(given: Mapping[str, tuple[int, int]], rest_none: bool) -> Grades:
    """An item that was not asked is never taken for a 0."""
    require_known(given, ITEMS, "{} is not on the questionnaire")
    if (missing := [name for name in ITEMS if name not in given]) and not rest_none:
        raise Refusal(f"grade {', '.join(missing)} too, or say that the rest are none")
    return {name: given.get(name, (0, 0)) for name in ITEMS}
