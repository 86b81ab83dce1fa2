"""The order of conditions for each participant."""

from collections.abc import Sequence


def balanced_order(conditions: Sequence[str], participant: int) -> list[str]:
    """A row of Williams's Latin square: each takes each place, and follows each other, equally often.

    Participants count from 1. An odd number of conditions takes twice as many of them, as the mirrored rows.
    """
    count = len(conditions)
    if not count or len(set(conditions)) < count:
        raise ValueError("name each montage once")
    mirrored, shift = divmod((participant - 1) % (count * (1 + count % 2)), count)
    row = [conditions[(shift + ((i + 1) // 2 if i % 2 else -i // 2)) % count] for i in range(count)]
    return row[::-1] if mirrored else row
