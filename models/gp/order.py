"""The order within pairs. A person may lean to one button, and the leaning may change."""

import numpy as np

from stimloop.models.arrays import Floats, Ints

STRETCH = 10  # pairs, over which a leaning is taken as steady
SURPRISE = 6.0  # standard deviations; random orders pass it about once in 500 sessions at worst
CANNOT_TELL = (
    "the order within pairs goes with the stimuli, so the data cannot tell a preference from a leaning "
    "to one button"
)


def stretches(*counts: int) -> Ints:
    """Number each pair's stretch, for runs of these lengths that are laid end to end."""
    runs = [np.array_split(np.arange(count), max(1, round(count / STRETCH))) for count in counts]
    sizes = [len(stretch) for run in runs for stretch in run]
    return np.repeat(np.arange(len(sizes)), sizes)


def is_confounded(among: Floats, stretch: Ints) -> bool:
    """Whether like pairs were given the same way round more than chance allows, overall or in stretches.

    `among` is the prior covariance of the pairs' leads. Reversing a pair changes the sign of its row.
    """
    between = np.triu(among, 1)
    within = between * np.equal.outer(stretch, stretch)
    return any(each.sum() > SURPRISE * np.linalg.norm(each) for each in (between, within))
