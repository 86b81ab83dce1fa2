"""The BOPhos study's test of a search's model against linear ones: each predicts a stretch from its past."""

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import ARDRegression, BayesianRidge
from sklearn.model_selection import TimeSeriesSplit

from stimloop.models.arrays import Floats
from stimloop.models.history import History
from stimloop.models.search.base import Search

FOLDS = 5
FEWEST = 3 * (FOLDS + 1)  # trials
LINEAR = {"ridge": BayesianRidge, "ard": ARDRegression}


def cross_validate(search: Search, history: History) -> dict[str, list[tuple[float, float]]]:
    """Each model's mean squared error and mean negative log likelihood, in each fold.

    A fold whose past never varies is left out, since no model can tell the noise from it.
    """
    scores: dict[str, list[tuple[float, float]]] = {}
    features = search.space.features(history.settings)
    for past, ahead in TimeSeriesSplit(FOLDS).split(features):
        known, seen = history.responses[past], history.responses[ahead]
        if not np.ptp(known):
            continue
        expected = search.predict(history.first(len(past)), history.settings[ahead])
        forecasts = {"gp": np.array([expected.mean, np.hypot(expected.sd, expected.noise_sd)])}
        centred = features - features[past].mean(axis=0)
        forecasts |= {name: _linear(name, centred[past], known, centred[ahead]) for name in LINEAR}
        for name, (mean, sd) in forecasts.items():
            errors = float(np.mean((seen - mean) ** 2)), float(-norm.logpdf(seen, mean, sd).mean())
            scores.setdefault(name, []).append(errors)
    return scores


def _linear(name: str, past: Floats, known: Floats, ahead: Floats) -> Floats:
    # In standard scores, or scikit-learn's fixed priors would make the result depend on the unit.
    centre, spread = known.mean(), known.std()
    mean, sd = LINEAR[name]().fit(past, (known - centre) / spread).predict(ahead, return_std=True)
    return np.array([centre + spread * mean, spread * sd])
