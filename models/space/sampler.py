"""Turns wished-for settings into allowed ones, with no rejection.

Each wish is rounded to a level. Where it breaks a limit, the values in that limit shrink together towards
their lowest levels, so that its shape survives.
"""

import math
from collections.abc import Sequence

import numpy as np

from stimloop.models.arrays import Floats, Ints, compiled
from stimloop.models.space.region import Bound, NothingAllowed, Region

CANDIDATES = 5000  # settings among which a search chooses


class Sampler:
    def __init__(self, region: Region, levels: Sequence[Floats] | None = None) -> None:
        """`levels` narrows the region to a trust region, which must hold a feasible point."""
        self.region = region
        self.levels = list(levels or region.levels)
        self.floor = np.array([each[0] for each in self.levels])
        self.top = np.array([each[-1] for each in self.levels])
        self.size = math.prod(map(len, self.levels))

    def spread(self, units: Floats) -> Floats:
        """Map the unit cube to wishes, evenly on each parameter's own scale."""
        counts = np.array([len(each) for each in self.levels])
        half_step = (self.top - self.floor) / np.maximum(counts - 1, 1) / 2  # the ends get a full share
        wishes = self.floor - half_step + units * (self.top - self.floor + 2 * half_step)
        for j, axis in enumerate(self.region.space.axis_of):
            if axis.spec.values:
                wishes[:, j] = self.levels[j][(units[:, j] * counts[j]).astype(int).clip(0, counts[j] - 1)]
            elif axis.spec.scale == "log":
                wishes[:, j] = self.floor[j] * (self.top[j] / self.floor[j]) ** units[:, j]
        return np.asarray(wishes)

    def scattered(self, count: int, rng: np.random.Generator) -> Floats:
        """Random wishes. As in the BOPhos baseline, the number of electrodes in use is uniform."""
        wishes = self.spread(rng.random((count, len(self.levels))))
        for axis in self.region.space.arrays:
            # A uniform threshold on uniform marks leaves each count equally likely.
            marks = rng.random((count, len(axis.columns)))
            thresholds = marks[np.arange(count), rng.integers(len(axis.columns), size=count), None]
            wishes[:, axis.span] *= marks <= thresholds
        return wishes

    def around(self, centre: Floats, rng: np.random.Generator) -> Floats:
        """Wishes that move from one coordinate to all of them, so that no trust region needs tuning."""
        shares = float(len(centre)) ** -rng.random((CANDIDATES, 1))
        moved = rng.random((CANDIDATES, len(centre))) < shares
        # Overshooting the ends makes "off" and "full" common.
        far = self.spread(rng.uniform(-0.5, 1.5, moved.shape))
        reach = np.minimum(1, 2 * rng.random((CANDIDATES, 1)))
        wishes = centre + moved * reach * (far - centre)
        for j, axis in enumerate(self.region.space.axis_of):
            if axis.is_unordered:  # no value lies between two others
                wishes[:, j] = np.where(moved[:, j], rng.choice(self.levels[j], CANDIDATES), centre[j])
        return np.asarray(wishes)

    def fit(self, wishes: Floats, rng: np.random.Generator) -> Floats:
        """Return an allowed setting for each wish, less any that are avoided or turn every electrode off."""
        return self._worth_trying(self.project(wishes, rng))

    def project(self, wishes: Floats, rng: np.random.Generator) -> Floats:
        """Bring each wish onto the levels and inside the limits."""
        settings = self._within(self.region.bounds, wishes, rng)
        for choice in self.region.choices:
            rows = np.flatnonzero(choice.broken(settings))
            if len(rows) and choice.bounds:
                # Each is brought inside the limit that it is nearest to.
                nearest = np.argmax([each.most / each.load(settings[rows]) for each in choice.bounds], axis=0)
                for i, bound in enumerate(choice.bounds):
                    settings[rows[nearest == i]] = self._within([bound], settings[rows[nearest == i]], rng)
        return settings

    def _within(self, bounds: list[Bound], wishes: Floats, rng: np.random.Generator) -> Floats:
        settings = np.array(wishes, order="C")
        _fit(
            settings,
            rng.random((len(settings), 2)),
            np.concatenate(self.levels),
            _starts([len(each) for each in self.levels]),
            np.array([j for bound in bounds for j in bound.summed + bound.multiplied], dtype=np.int64),
            _starts([len(part) for bound in bounds for part in (bound.summed, bound.multiplied)]),
            np.array([bound.offset for bound in bounds], dtype=float),
            np.array([bound.most for bound in bounds], dtype=float),
        )
        return settings

    def cover(self, count: int, rng: np.random.Generator) -> Floats:
        """Settings from all over, or every one of a small space."""
        if self.size <= count:
            return self.everything()
        return self.fit(self.spread(rng.uniform(-0.1, 1.1, (count, len(self.levels)))), rng)

    def everything(self) -> Floats:
        """Every allowed setting. For small spaces."""
        settings = self.floor[None].repeat(self.size, axis=0)
        index = np.arange(self.size)
        for j, levels in enumerate(self.levels):
            index, digit = np.divmod(index, len(levels))
            settings[:, j] = levels[digit]
        return self._worth_trying(settings[self.region.contains(settings)])

    def _worth_trying(self, settings: Floats) -> Floats:
        for axis in self.region.space.arrays:
            on = settings[:, axis.span].any(axis=1)
            settings = settings[on] if on.any() and not on.all() else settings
        for avoided in self.region.avoided:
            settings = settings[(settings != avoided).any(axis=1)]
        for choice in self.region.choices:  # a trust region's lowest levels can be too high for one
            settings = settings[~choice.broken(settings)]
        if not len(settings):
            raise NothingAllowed("every setting within reach was cut short before; repeat one with manual")
        return settings


def _starts(lengths: list[int]) -> Ints:
    return np.cumsum([0, *lengths], dtype=np.int64)


@compiled()
def _below(table: Floats, first: int, last: int, value: float) -> int:
    """The index of the highest of table[first..last] that is at most `value`; `first` if none is."""
    if value >= table[last]:
        return last
    if value <= table[first]:
        return first
    guess = min(first + int((value - table[first]) / (table[last] - table[first]) * (last - first)), last - 1)
    if table[guess] <= value < table[guess + 1]:  # right at once when levels are evenly spaced
        return guess
    while last - first > 1:
        middle = (first + last) // 2
        if table[middle] <= value:
            first = middle
        else:
            last = middle
    return first


@compiled()
def _load(row: Floats, floor: Floats, keep: float, summed: Ints, multiplied: Ints, offset: float) -> float:
    """A limit's left side, when each value keeps the share `keep` of its height above the floor."""
    total = offset
    for j in summed:
        total += floor[j] + keep * (row[j] - floor[j])
    for j in multiplied:
        total *= floor[j] + keep * (row[j] - floor[j])
    return total


@compiled()
def _fit(
    settings: Floats,
    chances: Floats,
    table: Floats,
    starts: Ints,
    members: Ints,
    parts: Ints,
    offsets: Floats,
    mosts: Floats,
) -> None:
    floor = table[starts[:-1]]
    for i in range(len(settings)):
        row = settings[i]
        for j in range(len(row)):
            last = starts[j + 1] - 1
            k = _below(table, starts[j], last, row[j])
            above = table[min(k + 1, last)]
            row[j] = above if above - row[j] < row[j] - table[k] else table[k]
        for b in range(len(mosts)):
            summed = members[parts[2 * b] : parts[2 * b + 1]]
            multiplied = members[parts[2 * b + 1] : parts[2 * b + 2]]
            load = _load(row, floor, 1.0, summed, multiplied, offsets[b])
            if load <= mosts[b]:
                continue
            # Half land on the limit, where optima often are; the rest fill the inside by volume.
            fill = min(1.0, 2 * chances[i, 0]) ** (1 / (len(summed) + len(multiplied)))
            least = _load(row, floor, 0.0, summed, multiplied, offsets[b])
            goal = least + fill * (mosts[b] - least)
            if len(multiplied):
                keep = 0.0
                for halving in range(1, 21):
                    if _load(row, floor, keep + 0.5**halving, summed, multiplied, offsets[b]) <= goal:
                        keep += 0.5**halving
                for j in multiplied:
                    wanted = floor[j] + keep * (row[j] - floor[j])
                    row[j] = table[_below(table, starts[j], starts[j + 1] - 1, wanted)]
                load = _load(row, floor, 1.0, summed, multiplied, offsets[b])
                if load <= goal:
                    continue
                least = _load(row, floor, 0.0, summed, multiplied[:0], offsets[b])
                least *= _load(row, floor, 1.0, summed[:0], multiplied, 1.0)
            # Round down, and pass what that saves to the next value, from a random start.
            keep = (goal - least) / (load - least) if load > least else 0.0
            saved, place = 0.0, int(chances[i, 1] * len(summed))
            for _ in range(len(summed)):
                place = place + 1 if place + 1 < len(summed) else 0
                j = summed[place]
                wanted = floor[j] + keep * (row[j] - floor[j]) + saved
                row[j] = table[_below(table, starts[j], starts[j + 1] - 1, min(wanted, row[j]))]
                saved = wanted - row[j]
