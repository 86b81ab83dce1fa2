"""From a belief to advice: the best setting, and for a target the iso-response curve."""

from collections.abc import Callable

import numpy as np

from stimloop.models.arrays import Bools, Floats
from stimloop.models.gp.surrogate import Z95, Belief, Scale
from stimloop.models.history import Best, History, Point
from stimloop.models.measures.base import Measure
from stimloop.models.problem import Problem
from stimloop.models.space.curve import crossings, spread_out
from stimloop.models.space.region import Region

CURVE_POINTS = 10
SHIFT_TRIALS, SHIFT_SDS = 12, 3.3  # a steady subject earns the warning about once in a thousand looks
RIVALS, REGRET_DRAWS = 300, 400

Safe = Callable[[Floats], Bools]


def merit(response: Measure, scale: Scale, scores: Floats) -> Floats:
    """Scores, turned so that more is better."""
    if response.target is not None:
        return np.asarray(-np.abs(scores - scale.score(np.array(response.target))))
    return scores if response.goal == "maximize" else -scores


def best(problem: Problem, belief: Belief, history: History, region: Region, safe: Safe) -> Best | None:
    """For a target, the curve's point of least charge. Otherwise the trial with the best posterior mean."""
    space, response = region.space, problem.response
    curve = on_target(problem, belief, region, CURVE_POINTS, safe) if response.target is not None else []
    notes, front = shift_notes(belief.surprises()), []
    if reachable := [point for point in curve if point.within_reach]:
        point = min(reachable, key=lambda each: space.charge(space.setting(each.params)))
    else:
        settings = np.unique(history.settings[region.contains(history.settings)], axis=0)
        if not len(settings := settings[safe(settings)] if problem.side_effects else settings):
            return None
        merits = merit(response, belief.mean_scale, belief.mean(belief.pool(settings)))
        kept = cheapest_front(
            np.array([space.charge(each) for each in settings]), merits, int(merits.argmax())
        )
        *_, point = front = points_at(belief, settings[kept], np.ones(len(kept), bool))
        if response.target is not None and not point.low <= response.target <= point.high:
            notes.append(f"no setting is yet known to reach the target of {response.target:g}")
    remarks = history.remarks(space.setting(point.params), space, response)
    return Best.at(
        point, front if response.target is None else (), notes=(*remarks, *notes), curve=tuple(curve)
    )


def cheapest_front(charges: Floats, merits: Floats, chosen: int) -> list[int]:
    """Up to ten settings by rising charge, each better than all before it, and last the one chosen."""
    cheaper = [i for i in np.lexsort([-merits, charges]).tolist() if charges[i] < charges[chosen]]
    records = np.maximum.accumulate([-np.inf, *merits[cheaper]])
    front = [i for i, record in zip(cheaper, records, strict=False) if merits[i] > record]
    return [*front[1 - CURVE_POINTS :], chosen]


def shift_notes(surprises: Floats, sign: int = 1) -> list[str]:
    """`surprises` are each trial's residual given those before it, in standard deviations."""
    if len(surprises) < 2 * SHIFT_TRIALS:
        return []
    sds = sign * surprises[-SHIFT_TRIALS:].sum() / SHIFT_TRIALS**0.5
    way = "higher" if sds > 0 else "lower"
    warning = (
        f"the response has SHIFTED: the last {SHIFT_TRIALS} were {way} than the trials before them predict"
    )
    return [warning] if abs(sds) > SHIFT_SDS else []


def regrets(
    response: Measure, belief: Belief, rivals: Floats, setting: Floats, rng: np.random.Generator
) -> Floats:
    """Posterior draws of how far the setting falls short of the best of its most promising rivals."""
    pool = belief.pool(rivals)
    promise = merit(response, belief.mean_scale, belief.mean(pool)) + 2 * pool.sd
    pool = belief.pool(np.vstack([setting, rivals[np.argsort(-promise, kind="stable")[:RIVALS]]]))
    among = belief.surrogate.doubt**2 * belief.posterior.among(pool.points, pool.cross)
    draws = belief.mean_scale.value(
        rng.multivariate_normal(belief.mean(pool), among, REGRET_DRAWS, method="cholesky")
    )
    draws *= 1 if response.goal == "maximize" else -1
    return np.asarray(draws.max(axis=1) - draws[:, 0])


def on_target(problem: Problem, belief: Belief, region: Region, count: int, safe: Safe) -> list[Point]:
    target = belief.mean_scale.score(np.array(problem.response.target))

    def miss(settings: Floats) -> Floats:
        return np.asarray(belief.mean(belief.pool(settings)) - target)

    if not len(settings := crossings(region, miss)):
        return []
    errors = np.hypot(miss(settings), belief.pool(settings).sd)  # that each is expected to have
    settings = settings[spread_out(region.space.features(settings), errors, count)]
    return points_at(belief, settings, safe(settings))


def points_at(belief: Belief, settings: Floats, reachable: Bools) -> list[Point]:
    pool, value = belief.pool(settings), belief.mean_scale.value
    mean, noise = belief.mean(pool), belief.posterior.hyper.noise**0.5
    doubt = belief.surrogate.doubt * pool.sd

    def width(sd: Floats | float) -> Floats:
        return np.abs(value(mean + sd) - value(mean - sd)) / 2

    low, high = np.sort([value(mean - Z95 * doubt), value(mean + Z95 * doubt)], axis=0)
    columns = (each.tolist() for each in (value(mean), width(doubt), low, high, width(noise), reachable))
    return [Point(belief.surrogate.space.params(s), *row) for s, *row in zip(settings, *columns, strict=True)]
