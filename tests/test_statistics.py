"""Each statistic against a calculation that shares no code with it."""

from itertools import product

import msgspec
import numpy as np
import pytest
from scipy import integrate, optimize, signal, special, stats
from sklearn.linear_model import ARDRegression, BayesianRidge

from stimloop import Optimizer, Study
from stimloop.models.gp.order import stretches
from stimloop.models.history import History, Observation
from stimloop.models.planner import Planner
from stimloop.models.problem import Envelope
from stimloop.models.space.axes import Space
from stimloop.models.space.region import Region
from stimloop.models.statistics import groups, ordinal, preferences, searches, series
from stimloop.models.statistics.cross_validation import cross_validate
from stimloop.models.statistics.superposition import amplitudes


def problem(parameters, **response):
    return msgspec.convert({"parameters": parameters, "response": response}, Study)


def history(space, settings, responses):
    return History.of(
        space, [Observation(np.array(s, float), r) for s, r in zip(settings, responses, strict=True)]
    )


PLANE = {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}}
WAVES = {
    "frequency_hz": {"low": 10, "high": 28, "step": 3},
    "phase_deg": {"low": 0, "high": 330, "step": 30, "period": 360},
}
TACS = Space(problem(WAVES, kind="preference"))


def duels(rng, count, peak_hz=None):
    """Random pairs; with no peak, the answers are coin flips."""
    pairs = np.stack([rng.choice(axis.levels, (count, 2)) for axis in TACS.axes.values()], axis=-1)
    lead = np.diff(np.abs(pairs[..., 0] - peak_hz))[:, 0] / 3 if peak_hz else 0
    return history(TACS, pairs, (lead + rng.normal(size=count) > 0).astype(float))


def by_level(trials, name, within=None):
    return preferences.by_level(TACS, trials, name, within or {}, stretches(len(trials.responses)))


def from_the_prior(counts, draws=400_000):
    """Draws of mu, and the likelihood of each."""
    rng = np.random.default_rng(counts)
    mu, sigma = rng.normal(3, 2**0.5, draws), rng.lognormal(0, 1, draws)
    z = (np.array([0, *np.arange(0.5, 7), 7])[:, None] - mu) / sigma
    below = np.where(mu > 3.5, special.ndtr(z), -special.ndtr(-z))  # by the tail that keeps its digits
    chances = np.diff(below, axis=0) / np.maximum(below[-1] - below[0], 1e-300)
    return mu, (chances.T**counts).prod(axis=1)


@pytest.mark.parametrize(
    "counts", [[0, 1, 1, 5, 20, 60, 90, 41], [150, 40, 20, 10, 5, 3, 1, 1], [1, 0, 0, 0, 0, 0, 0, 1]]
)
def test_the_evidence_agrees_with_brute_force_integration(counts):
    mu, log_sigma = np.meshgrid(np.linspace(-9, 15, 1201), np.linspace(-3, 5, 401), indexing="ij")
    below = stats.norm.sf(np.array([0, *np.arange(0.5, 7), 7]), mu[..., None], np.exp(log_sigma)[..., None])
    chances = -np.diff(below) / np.maximum(below[..., :1] - below[..., -1:], 1e-300)
    density = (chances**counts).prod(axis=-1) * stats.norm.pdf(mu, 3, 2**0.5) * stats.norm.pdf(log_sigma)
    evidence = integrate.simpson(integrate.simpson(density, x=log_sigma[0]), x=mu[:, 0])
    assert ordinal.fit(np.array(counts)).log_evidence == pytest.approx(np.log(evidence), abs=1e-3)


def test_the_bayes_factor_and_effect_agree_with_sampling():
    counts = np.array([[0, 0, 1, 1, 3, 5, 3, 1], [2, 4, 3, 2, 1, 0, 0, 0]])
    (a, odds_a), (b, odds_b), (_, odds) = map(from_the_prior, [*counts, counts.sum(axis=0)])
    first, second, null = map(ordinal.fit, [*counts, counts.sum(axis=0)])
    factor = np.log(odds_a.mean() * odds_b.mean() / odds.mean())
    assert first.log_evidence + second.log_evidence - null.log_evidence == pytest.approx(factor, abs=0.03)
    rng = np.random.default_rng(0)
    gaps = rng.choice(a, 10**5, p=odds_a / odds_a.sum()) - rng.choice(b, 10**5, p=odds_b / odds_b.sum())
    effect = ordinal.effect(first, second)
    assert effect[:4] == pytest.approx(
        (gaps.mean(), gaps.std(), *np.quantile(gaps, [0.025, 0.975])), abs=0.04
    )
    assert np.trapezoid(effect.density, effect.values) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("rating", [0, 3, 7])
def test_ratings_that_never_vary_have_the_evidence_that_sampling_gives(rating):
    counts = 200 * np.eye(8, dtype=int)[rating]
    assert ordinal.fit(counts).log_evidence == pytest.approx(
        np.log(from_the_prior(counts)[1].mean()), abs=0.1
    )


def test_another_scale_reports_in_its_own_steps():
    assert ordinal.fit(np.array([0, 100, 800, 100, 0])).mu == pytest.approx(2, abs=0.01)


def test_cross_validation_scores_each_stretch_from_its_past_alone():
    rng, study = np.random.default_rng(0), problem(PLANE, kind="value")
    x = rng.random((36, 2))
    y = 50 * np.sin(6 * x[:, 0]) + rng.normal(0, 3, 36)
    planner = Planner(msgspec.structs.replace(study, strategy="random"), 0)
    scores = cross_validate(planner.search, history(planner.space, x, y))
    for fold, end in enumerate(range(6, 36, 6)):
        known, seen = y[:end], y[end : end + 6]
        past, ahead = x[:end] - x[:end].mean(axis=0), x[end : end + 6] - x[:end].mean(axis=0)
        gp = Planner(planner.problem, 0).search.predict(
            history(planner.space, x[:end], known), x[end : end + 6]
        )
        forecasts = {"gp": (gp.mean, gp.sd**2 + gp.noise_sd**2)}
        for name, model in ("ridge", BayesianRidge()), ("ard", ARDRegression()):
            mean, sd = model.fit(past, stats.zscore(known)).predict(ahead, return_std=True)
            forecasts[name] = known.mean() + known.std() * mean, known.var() * sd**2
        for name, (mean, variance) in forecasts.items():
            squares = (mean - seen) ** 2
            expected = squares.mean(), np.mean(np.log(2 * np.pi * variance) + squares / variance) / 2
            assert scores[name][fold] == pytest.approx(expected, rel=1e-3)
    assert scores["gp"][-1][0] < scores["ridge"][-1][0] / 4


def test_a_detection_band_rises_through_the_threshold():
    planner = Planner(problem({"current_ua": {"low": 0, "high": 100}}, kind="detection"), 0)
    currents = np.arange(0.0, 100, 2)[:, None]
    trials = history(planner.space, currents, 1.0 * (currents[:, 0] > 61))
    mean, _, low, high, _ = planner.search.predict(trials, currents)
    assert currents[np.argmax(mean > 0.5), 0] == pytest.approx(61, abs=4)
    assert ((low >= 0) & (low <= mean) & (mean <= high) & (high <= 1)).all()


def test_repeats_are_averaged_in_the_order_first_seen():
    space = Space(problem(PLANE, kind="value"))
    means = History.averaged(history(space, [[1, 0], [0, 1], [1, 0], [0, 0]], [1, 5, 3, 7]))
    assert (means.settings.tolist(), means.responses.tolist()) == ([[1, 0], [0, 1], [0, 0]], [2, 5, 7])


def test_search_errors_agree_with_enumeration():
    space = Space(problem({"a": {"low": 0, "high": 4, "step": 1}}, kind="value", goal="target", target=5))
    found = searches.errors(Region(space, Envelope()), np.array([[1.0], [4], [2]]), lambda x: x[:, 0] ** 2)
    every = [np.mean([min(draws) for draws in product([5, 4, 1, 4, 11], repeat=n)]) for n in (1, 2, 3)]
    assert (found.own.tolist(), found.grid.tolist(), found.unit) == ([4, 4, 1], [5, 5, 1], 5)
    assert found.random == pytest.approx(every)


def test_restricted_comparisons_agree_with_counting_and_reversing_every_answer():
    pairs = [[[10, 330], [19, 30]]] * 7 + [[[13, 0], [19, 60]]] * 3
    ignored = [[[10, 90], [19, 0]], [[19, 0], [19, 30]]]  # out of phase; of one frequency
    answers = np.array([0, 0, 0, 0, 0, 0, 0, 0.5, 1, 0])
    trials = history(TACS, pairs + ignored, [*answers, 1, 1])
    trials.settings[::2], trials.responses[::2] = trials.settings[::2, ::-1].copy(), 1 - trials.responses[::2]
    found = by_level(trials, "frequency_hz", {"phase_deg": (300, 60)})
    assert (found.items.ravel().tolist(), found.shown.tolist()) == ([10, 13, 19], [7, 3, 10])
    assert found.wins.tolist() == [0, 1.5, 8.5]
    signs, leads = np.array(list(product([1, -1], repeat=10))), answers - 0.5
    p = [np.mean(np.abs(signs[:, own] @ leads[own]) >= abs(leads[own].sum())) for own in np.s_[:7, 7:, :]]
    sides = np.subtract(*(trials.settings[:, block, :1] == [10, 13, 19] for block in (0, 1)), dtype=float)
    sides[10] = 0
    shuffled = np.random.default_rng(0).permuted(np.tile(trials.responses, (10**5, 1)), axis=1) @ sides
    z = (trials.responses @ sides - shuffled.mean(axis=0)) / shuffled.std(axis=0)
    p = np.maximum(p, 2 * stats.norm.sf(np.abs(z)))
    assert found.p_values() == pytest.approx(p, rel=0.1)
    assert found.q_values() == pytest.approx(stats.false_discovery_control(p), rel=0.1)
    assert preferences.by_stimulus(TACS, trials).shown.sum() == 24


def by_hand(trials, length, order_sd):
    """The gain at the mode and Laplace's evidence, by a general optimiser and in degrees."""
    prior = Planner(TACS.problem, 0).search.prior
    hz, degrees = (np.subtract.outer(each, each) for each in trials.stimuli.T)
    chord = np.abs(np.sin(np.radians(degrees) / 2)) / (
        np.radians(length) / 2 if length else prior.hyper.lengths[1]
    )
    kernel = prior.hyper.signal * np.exp(-((hz / 18 / prior.hyper.lengths[0]) ** 2 + chord**2) / 2)
    leads = np.kron(np.eye(len(trials.responses)), [1, -1])
    values, vectors = np.linalg.eigh(leads @ kernel @ leads.T + order_sd**2)
    root, signs = vectors * np.sqrt(values.clip(0)), 2 * trials.responses - 1

    def loss(u):
        return u @ u / 2 - np.log(0.02 + 0.96 * stats.norm.cdf(signs * (root @ u))).sum()

    mode, step = optimize.minimize(loss, np.zeros(len(signs))), 1e-3
    z = signs * (root @ mode.x)
    logs = [np.log(0.02 + 0.96 * stats.norm.cdf(z + shift)) for shift in (-step, 0, step)]
    hessian = np.eye(len(z)) - root.T * (logs[0] - 2 * logs[1] + logs[2]) / step**2 @ root
    return len(z) * np.log(2) - mode.fun, -mode.fun - np.linalg.slogdet(hessian)[1] / 2


def test_the_group_model_agrees_with_a_general_optimiser():
    trials = duels(np.random.default_rng(1), 24, peak_hz=19)
    model = groups.GroupModel(TACS, [trials])
    assert model.fit(19, np.random.default_rng(0)).observed == pytest.approx(
        by_hand(trials, None, 0)[0], abs=1e-3
    )
    evidence = [by_hand(trials, length, 0.3)[1] for length in (30, 150, 1500)]
    # The product's curvature is kept positive, which makes its evidence a little lower.
    assert model.evidence(TACS.axes["phase_deg"])[::4] == pytest.approx(evidence, abs=0.5)
    assert model.optimum(trials)[0] == 19


def test_the_group_tests_hold_their_error_rates_when_the_search_meets_coin_flips():
    rng, p, found = np.random.default_rng(0), [], []
    for seed in range(70):
        optimizer, pairs, answers = Optimizer(TACS.problem, seed), [], rng.integers(2, size=12).astype(float)
        for answer in answers:
            optimizer.tell(trial := optimizer.ask(), "first" if answer else "second")
            pairs.append([*map(TACS.setting, trial.pair)])
        trials = history(TACS, pairs, answers)
        p.append(groups.GroupModel(TACS, [trials]).fit(99, rng).p)
        found.append(by_level(trials, "frequency_hz").q_values().min(initial=1) <= 0.1)
    assert np.mean(np.array(p) <= 0.05) <= 0.1
    assert np.mean(found) <= 0.1


def test_the_group_models_p_is_uniform_for_coin_flips_on_fixed_pairs():
    rng = np.random.default_rng(0)
    p = [groups.GroupModel(TACS, [duels(rng, 40)]).fit(99, rng).p for _ in range(150)]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_level_tests_hold_the_false_discovery_rate_in_large_groups():
    rng = np.random.default_rng(0)
    q = [by_level(duels(rng, 200), "phase_deg").q_values().min() for _ in range(150)]
    assert 0 < np.mean(np.array(q) <= preferences.FDR) <= 0.07


@pytest.mark.parametrize("ordered", [False, True])
def test_a_leaning_to_one_button_is_no_preference_in_any_order(ordered):
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        trials = duels(rng, 60)._replace(responses=1.0 * (rng.random(60) > np.linspace(0.6, 0.95, 60)))
        if ordered:
            trials.settings[..., 0].sort(axis=1)
        model = groups.GroupModel(TACS, [trials])
        assert model.confounded == ordered
        found.append((model.fit(19, rng).p, by_level(trials, "frequency_hz").q_values().min()))
    assert (np.sum(np.array(found) <= 0.05, axis=0) <= 3).all()


@pytest.mark.parametrize(("carried", "fall"), [(0, 0), (0.8, 0), (0, 1), (0, 2)])
def test_dependence_covers_the_gap_between_two_runs_of_one_sitting(carried, fall):
    noise = signal.lfilter([1], [1, -carried], np.random.default_rng(0).normal(size=(300, 200)))
    first, second = np.hsplit(noise - np.linspace(0, fall, 200), 2)
    variances = (first.var(axis=1) + second.var(axis=1)) / 100 * [*map(series.dependence, second)]
    assert np.mean(np.abs((first - second).mean(axis=1)) > 2.2 * np.sqrt(variances)) < 0.07
    assert np.median(variances) < 10 * np.mean((first - second).mean(axis=1) ** 2)


def test_a_relation_is_told_from_a_drift_that_goes_with_the_climb():
    rng, climb = np.random.default_rng(0), np.arange(24.0)
    x, noise = climb + rng.normal(0, 4, (200, 24)), rng.normal(size=(200, 24)).cumsum(axis=1) - climb
    assert stats.kstest([*map(series.relation_p, x, noise)], "uniform").pvalue > 0.01
    assert max(map(series.relation_p, x, noise - x)) < 0.05
    assert series.relation_p(climb, noise[0]) is None


def test_a_shared_preference_is_found():
    rng = np.random.default_rng(0)
    assert groups.GroupModel(TACS, [duels(rng, 100, peak_hz=19)]).fit(199, rng).p == 1 / 200


def montage_test(rng, peaks_hz, count=1000):
    subjects = [[duels(rng, 8, peak) for peak in peaks_hz] for _ in range(6)]
    model = groups.GroupModel(TACS, [each for both in subjects for each in both])
    return model, subjects, model.difference(subjects, count, rng)


def test_the_montage_test_agrees_with_every_swap():
    model, subjects, (found, shape) = montage_test(np.random.default_rng(2), (10, 28))
    distances = []
    for swaps in product((0, 1), repeat=6):
        sides = zip(*(both[:: 1 - 2 * swap] for both, swap in zip(subjects, swaps, strict=True)), strict=True)
        hz, degrees = np.subtract(*(model.optimum(groups.pooled(side)) for side in sides))
        distances.append(np.hypot(hz / 18, np.sin(np.radians(degrees) / 2)))
    assert found.observed == pytest.approx(distances[0])
    assert found.p == np.mean(np.array(distances) >= distances[0] - 1e-9)
    assert sorted(found.null) == pytest.approx(sorted(distances)[::2])
    planner, grid = Planner(TACS.problem, 0), np.array(list(product(*(a.levels for a in TACS.axes.values()))))
    one, other = (
        planner.search.latent(groups.pooled(side)).mean(grid) for side in zip(*subjects, strict=True)
    )
    assert (shape.observed, shape.p) == pytest.approx(((one - other).std(), 1 / 32))


def test_the_montage_test_holds_its_error_rate():
    rng = np.random.default_rng(0)
    p = np.array([[each.p for each in montage_test(rng, (19, 19), count=19)[2]] for _ in range(50)])
    assert np.mean(p <= 0.1, axis=0).max() <= 0.2
    assert 0.4 < p.mean() < 0.8


@pytest.mark.parametrize("components", [1, 3])
def test_superposed_amplitudes_agree_with_stepping_through_a_cycle(components):
    a, b = np.random.default_rng(0).normal(size=(2, 20, components))
    t = np.linspace(0, 2 * np.pi, 5000)[:, None, None]
    for lag in (0, 50, 180, 270):
        peak = np.linalg.norm(a * np.sin(t) + b * np.sin(t - np.radians(lag)), axis=2).max(axis=0)
        assert amplitudes(a, b, lag) == pytest.approx(peak, rel=1e-5)
