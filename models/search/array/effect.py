"""One guess at the rested response, as a function that can be evaluated and tabled."""

from typing import NamedTuple

import numpy as np

from stimloop.models.arrays import Floats, Ints
from stimloop.models.search.array.shapes import PAIRED, shapes

LENGTH = 3.0  # of the general kernel, in electrodes at full current


def general(a: Floats, b: Floats) -> Floats:
    squares = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
    return np.asarray(np.exp(squares / (-2 * LENGTH**2)))


def smooth(units: Floats) -> Floats:
    """A slope and an arch, of which every electrode may have a little. Adds a last axis."""
    return np.stack([units, 4 * units * (1 - units)], axis=-1)


class Effect(NamedTuple):
    """Arrays may have a first axis of draws."""

    singles: Floats  # the gain of each shape on each electrode
    pairs: Ints
    joint: Floats  # the gain of each pair
    gentle: Floats  # the weights of `smooth` on each electrode
    anchors: Floats  # the trials, on which the general kernel rests
    weights: Floats
    constant: Floats

    def mean(self, draws: slice | list[int] = slice(None)) -> "Effect":
        names = ("singles", "joint", "gentle", "weights", "constant")
        return self._replace(**{name: getattr(self, name)[draws].mean(axis=0) for name in names})

    def plus(self, other: "Effect", times: Floats) -> "Effect":
        """These draws, each with some multiple of another's sums over electrodes and pairs."""
        return self._replace(
            singles=self.singles + times[:, None, None] * other.singles,
            gentle=self.gentle + times[:, None, None] * other.gentle,
            pairs=np.vstack([self.pairs, other.pairs]),
            joint=np.hstack([self.joint, times[:, None] * other.joint]),
        )

    def summed(self, units: Floats) -> Floats:
        shaped = shapes(units)
        together = shaped[:, self.pairs[:, 0], PAIRED] * shaped[:, self.pairs[:, 1], PAIRED]
        total = np.tensordot(self.singles, shaped, ([-2, -1], [1, 2])) + self.joint @ together.T
        return np.asarray(total + np.tensordot(self.gentle, smooth(units), ([-2, -1], [1, 2])))

    def at(self, units: Floats) -> Floats:
        return self.summed(units) + self.weights @ general(self.anchors, units) + self.constant[..., None]

    def table(self, options: Floats, shaped: Floats, centre: Floats) -> tuple[Floats, float]:
        """Each electrode's part at each option, and the rest. The general part is expanded about `centre`."""
        near, gaps = self.weights * general(self.anchors, centre[None])[:, 0], self.anchors - centre
        slope, bend = near @ gaps / LENGTH**2, (near @ gaps**2 / LENGTH**2 - near.sum()) / LENGTH**2
        moves = options - centre[:, None]
        table = np.einsum("jkm,jm->jk", shaped, self.singles)
        table += np.einsum("jkm,jm->jk", smooth(options), self.gentle)
        return table + moves * (slope[:, None] + bend[:, None] * moves / 2), float(near.sum() + self.constant)
