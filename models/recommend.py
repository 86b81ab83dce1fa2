"""What goes with a recommendation, whichever search made it: cheaper settings, and warnings."""

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.history import History
from stimloop.models.space.axes import Space

CURVE_POINTS = 10
SHIFT_TRIALS, SHIFT_SDS = 12, 3.3  # a steady subject earns the warning about once in a thousand looks


def cheapest_front(space: Space, settings: Floats, merits: Floats, chosen: int) -> list[int]:
    """Up to ten settings by rising charge, each better than all before it, and last the one chosen."""
    charges = np.array([space.charge(each) for each in settings])
    cheaper = [i for i in np.lexsort([-merits, charges]).tolist() if charges[i] < charges[chosen]]
    records = np.maximum.accumulate([-np.inf, *merits[cheaper]])
    front = [i for i, record in zip(cheaper, records, strict=False) if merits[i] > record]
    return [*front[1 - CURVE_POINTS :], chosen]


def remarks(space: Space, history: History, best: Floats) -> tuple[str, ...]:
    """What someone who acts on the recommendation should know."""
    if len(history.responses) < 2 or np.ptp(history.responses):
        return space.edges(best)
    same, response = history.responses[0], space.problem.response
    cause = {
        response.low: "; check the contacts, or allow stronger stimuli",
        response.high: "; the scale is saturated",
    }.get(same, "")
    return (f"every response so far is {same:g}, so no setting is known to beat another{cause}",)


def shift_notes(surprises: Floats) -> list[str]:
    """`surprises` are each trial's residual given those before it, in standard deviations."""
    sds = surprises[-SHIFT_TRIALS:].sum() / SHIFT_TRIALS**0.5
    if len(surprises) < 2 * SHIFT_TRIALS or abs(sds) <= SHIFT_SDS:
        return []
    change = f"the last {SHIFT_TRIALS} were {'higher' if sds > 0 else 'lower'}"
    return [f"the response has SHIFTED: {change} than the trials before them predict"]
