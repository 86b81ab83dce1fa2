"""A run's model, and its surface over one or two parameters."""

from collections.abc import Sequence

import numpy as np

from stimloop.analysis.results import Frame, GridAxis, Surface
from stimloop.analysis.run import Run
from stimloop.models.arrays import Floats
from stimloop.models.history import History
from stimloop.models.planner import Planner
from stimloop.models.search.array.search import ArraySearch
from stimloop.models.space.axes import Axis, Params, Space
from stimloop.models.statistics.prediction import averaged, band
from stimloop.service.errors import Refusal
from stimloop.service.settings import suggest

SIDE = 30  # the most values along an axis
MANY, MAX_MODELLED = 800, 2500  # trials: above the first, repeats are averaged
FINELY, COARSE = 60, 3  # above so many trials, hyperparameters that no journal holds are fitted less often
QUANTITIES = {"preference": "strength", "detection": "chance of a yes"}


def planner_of(run: Run) -> Planner:
    planner = Planner(run.space.problem, run.session.started.seed if run.session else 0)
    planner.remember(dict(run.session.fits) if run.session else {})
    journaled = run.session and not isinstance(planner.strategy, ArraySearch)
    if len(run.trials) > FINELY and not journaled:
        planner.surrogate.learner.fineness = COARSE
    return planner


def modelled(run: Run) -> History | None:
    """The trials as a model takes them; None if there are none, or too many."""
    history = run.history
    if not run.session and len(run.trials) > MANY and not run.space.problem.response.words:
        history = averaged(history)
    return history if 0 < len(history.responses) <= MAX_MODELLED else None


def surface(
    run: Run,
    axes: Sequence[str] = (),
    through: Params | None = None,
    frames: int = 1,
    planner: Planner | None = None,
) -> Surface | None:
    """None for an array, or with no trial to model. With a journal's fits, one frame fits nothing anew.

    Other parameters are held as in `through`; by default, as in the session's recommendation or last trial.
    """
    space, history = run.space, modelled(run)
    if history is None or any(axis.spec.electrodes for axis in space.axes.values()):
        return None
    through = through or (run.session.best.params if run.session and run.session.best else None)
    shown, centre = _shown(space, axes), space.setting(through) if through else history.stimuli[-1]
    values, columns = [_values(axis) for axis in shown], [axis.columns[0] for axis in shown]
    settings = np.tile(centre, (int(np.prod([len(each) for each in values])), 1))
    settings[:, columns] = np.column_stack([each.ravel() for each in np.meshgrid(*values)])
    planner, total = planner or planner_of(run), len(history.responses)
    counts = np.unique(np.linspace(total, 1, 1 if total > MANY else frames).round().astype(int)).tolist()
    bands = [band(planner, history.first(count), settings) for count in counts]
    x, y, *_ = (
        *(
            GridAxis(axis.name, each.tolist(), axis.spec.scale == "log", axis.spec.period)
            for axis, each in zip(shown, values, strict=True)
        ),
        None,
    )
    assert x is not None
    response = space.problem.response
    return Surface(
        QUANTITIES.get(response.kind, "response"),
        x,
        y,
        {name: float(centre[j]) for j, name in enumerate(space.names) if j not in columns},
        [
            Frame(count, *(part.reshape(-1, len(x.values)).tolist() for part in each))
            for count, each in zip(counts, bands, strict=True)
        ],
        history.stimuli[:, columns].tolist(),
        response.target or 0.5 if response.kind == "detection" else response.target,
    )


def _shown(space: Space, names: Sequence[str]) -> list[Axis]:
    for name in names:
        if name not in space.axes:
            raise Refusal(f"--axes {name} is not a parameter; {suggest(name, space.axes)}")
    return [space.axes[name] for name in dict.fromkeys(names)] or sorted(
        space.axes.values(), key=lambda axis: (len(axis.levels) < 2, not axis.is_amplitude)
    )[:2]


def _values(axis: Axis) -> Floats:
    places = np.linspace(0, len(axis.levels) - 1, len(axis.levels) if axis.is_site else SIDE)
    return np.asarray(axis.levels[np.unique(places.round().astype(int))])
