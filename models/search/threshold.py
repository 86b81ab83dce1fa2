"""The search for a threshold from yes/no answers: from the weakest setting up."""

import numpy as np
from scipy.special import ndtr, ndtri

from stimloop.models.arrays import Floats
from stimloop.models.gp.latent import SLIPS, Latent, LatentPrior, kernel
from stimloop.models.history import Best, History, Point, Prediction
from stimloop.models.measures.answered import Detection
from stimloop.models.problem import Envelope
from stimloop.models.recommend import CURVE_POINTS
from stimloop.models.search.choices import ChoiceSearch
from stimloop.models.space.axes import Space
from stimloop.models.space.curve import crossings, spread_out
from stimloop.models.space.region import Region

FLOOR, RISE = -3.0, 9.0  # the prior: its value at the weakest setting, and its rise up to the strongest
STRADDLE = 1.5  # standard deviations


class Threshold(ChoiceSearch):
    target: float

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self.target = self.problem.response.target or 0.5
        self.level = float(ndtri((self.target - SLIPS) / (1 - 2 * SLIPS)))  # the latent value there
        hyper = kernel(space, 4.0, strength=0.35, circle=1.4, other=0.35)
        self.prior = LatentPrior(space, hyper, SLIPS, trend=lambda each: FLOOR + RISE * self._height(each))

    @classmethod
    def suits(cls, space: Space) -> bool:
        return isinstance(space.problem.response, Detection)

    def footholds(self, history: History) -> Floats:
        """A stimulus that was detected is no reason to go higher."""
        return super().footholds(history._replace(settings=history.settings[history.responses == 0]))

    def _height(self, settings: Floats) -> Floats:
        """How strong, from 0 to 1."""
        strong = [axis.is_strength for axis in self.space.feature_axes()]
        if not any(strong):
            return np.full(len(settings), -FLOOR / RISE)  # nothing is expected to raise the odds
        heights = self.space.features(settings)[:, strong].mean(axis=1)
        return np.where(self.space.silent(settings), 0.0, heights)

    def propose(self, history: History, reach: Region, rng: np.random.Generator) -> Floats:
        latent = Latent(self.prior, history)
        nearest = latent.tried[np.argsort(np.abs(latent.mean(latent.tried) - self.level))]
        stimuli = rng.permutation(self.stimuli(reach, nearest, rng))
        if not (silent := self.space.silent(stimuli)).all():
            stimuli = stimuli[~silent]
        if not len(history.responses):
            return np.asarray(stimuli[self._height(stimuli).argmin()])
        # High where the model is near the level, and unsure.
        straddle = STRADDLE * latent.sd(stimuli) - np.abs(latent.mean(stimuli) - self.level)
        return np.asarray(stimuli[straddle.argmax()])

    def predict(self, history: History, settings: Floats) -> Prediction:
        return _chances(Latent(self.prior, history), settings)

    def on_target(self, history: History, envelope: Envelope, count: int) -> list[Point]:
        if not np.ptp(history.responses):
            return []  # any crossing would be the prior's
        region, reach = Region(self.space, envelope), self.reach(history, envelope)
        return self._curve(Latent(self.prior, history), region, reach, count)

    def best(self, history: History, envelope: Envelope) -> Best | None:
        """The lowest threshold on the curve; failing that, the trial nearest to it."""
        region, reach = Region(self.space, envelope), self.reach(history, envelope)
        latent, mixed = Latent(self.prior, history), bool(np.ptp(history.responses))
        if mixed and len(settings := self._crossings(latent, reach)):
            heights = self._height(settings)
        elif len(settings := latent.tried[region.contains(latent.tried)]):
            heights = np.zeros(len(settings))
        else:
            return None
        setting = settings[np.lexsort([np.abs(latent.mean(settings) - self.level), heights])[0]]
        (point,), notes = self._points(latent, setting[None], reach), self.space.edges(setting)
        if not mixed:
            word = self.problem.response.word(history.responses[0])
            notes = (f"every answer so far is {word}, so no threshold is known", *notes)
        elif not point.low <= self.target <= point.high:
            notes = (f"no setting is yet known to be detected {self.target:.0%} of the time", *notes)
        curve = self._curve(latent, region, reach, CURVE_POINTS) if mixed else []
        return Best.at(point, notes=notes, curve=tuple(curve))

    def _crossings(self, latent: Latent, region: Region) -> Floats:
        settings = crossings(region, lambda each: latent.mean(each) - self.level)
        return settings[~self.space.silent(settings)]

    def _curve(self, latent: Latent, region: Region, reach: Region, count: int) -> list[Point]:
        settings = self._crossings(latent, region)
        errors = np.hypot(latent.mean(settings) - self.level, latent.sd(settings))
        return self._points(latent, settings[spread_out(self.space.features(settings), errors, count)], reach)

    def _points(self, latent: Latent, settings: Floats, reach: Region) -> list[Point]:
        return _chances(latent, settings).points(self.space, settings, reach.contains(settings))


def _chances(latent: Latent, settings: Floats) -> Prediction:
    def chance(values: Floats) -> Floats:
        return np.asarray(SLIPS + (1 - 2 * SLIPS) * ndtr(values))

    mean = latent.mean(settings)
    return Prediction.of(mean, latent.sd(settings), np.sqrt(chance(mean) * (1 - chance(mean))), chance)
