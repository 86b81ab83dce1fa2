"""The default search: start low, then look around the trial with the best posterior mean."""

import numpy as np

from stimloop.models.arrays import Floats
from stimloop.models.problem import Limit
from stimloop.models.search.base import CANDIDATES, Strategy, scattered
from stimloop.models.space.region import Region
from stimloop.models.space.sampler import Sampler

INITIAL_POINTS = 4
CLIMB = 0.25  # of a range: the first trial's ceiling, and the most by which one exceeds all before it


class Default(Strategy[int]):
    def limits(self, region: Region, tried: Floats) -> list[Limit]:
        limits = []
        for name, axis in self.space.axes.items():
            if not axis.is_strength:
                continue
            values, floor = tried[:, axis.columns], region.floor[axis.columns]
            reached = values.max(initial=floor.max())
            # Always allow the next level, or a coarse list of values could never be climbed.
            above = [
                each[each > reached][0]
                for each in region.levels[axis.columns.start : axis.columns.stop]
                if each[-1] > reached
            ]
            most = max(reached + CLIMB * np.ptp(axis.levels), min(above, default=0.0))
            limits.append(Limit(float(most), product=(name,)))
            if axis.spec.electrodes:
                budget = min(axis.spec.max_total or np.inf, axis.levels[-1] * len(floor))
                total = values.sum(axis=1).max(initial=floor.sum())
                limits.append(Limit(float(total + max(CLIMB * budget, most - reached)), sum=(name,)))
        return limits

    def design(self, region: Region, tried: Floats, rng: np.random.Generator) -> Floats | None:
        if len(tried) >= INITIAL_POINTS:
            return None
        sampler = Sampler(region)
        settings = sampler.fit(scattered(sampler, 64, rng), rng)
        # As far as can be from what was tried, which also climbs from the weakest setting.
        gaps = self.space.features(settings)[:, None] - self.space.features(np.vstack([region.floor, tried]))
        return np.asarray(settings[np.argmax(np.square(gaps).sum(axis=2).min(axis=1))])

    def focus(self, observed: Floats, fitted: Floats, allowed: Floats) -> int:
        return int(np.argmax(fitted + allowed))

    def candidates(
        self, region: Region, tried: Floats, focus: int, lengths: Floats, rng: np.random.Generator
    ) -> Floats:
        sampler = Sampler(region)
        if sampler.size <= CANDIDATES:
            return sampler.everything()
        return sampler.fit(self._wishes(sampler, tried, focus, rng), rng)

    def _wishes(self, sampler: Sampler, tried: Floats, focus: int, rng: np.random.Generator) -> Floats:
        centre = tried[focus]
        # From one coordinate moved to all of them, so that no trust-region size needs tuning.
        shares = float(len(centre)) ** -rng.random((CANDIDATES, 1))
        moved = rng.random((CANDIDATES, len(centre))) < shares
        # Overshooting the ends makes "off" and "full" common.
        far = sampler.spread(rng.uniform(-0.5, 1.5, moved.shape))
        reach = np.minimum(1, 2 * rng.random((CANDIDATES, 1)))
        return np.asarray(centre + moved * reach * (far - centre))
