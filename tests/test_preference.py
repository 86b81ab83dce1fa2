import msgspec
import numpy as np
import pytest

from benchmarks.preference_tasks import FREQUENCIES_HZ, PHASES_DEG
from benchmarks.truth import family
from benchmarks.truth.choices import FAMILIES
from stimloop import Optimizer, Study
from stimloop.hil.subjects.phosphenes import PhospheneSubject
from stimloop.models.gp.latent import Latent, LatentPrior
from stimloop.models.history import History, Observation
from stimloop.models.measures.answered import Preference
from stimloop.models.measures.base import Measure
from stimloop.models.planner import Planner
from stimloop.models.problem import Envelope
from stimloop.models.search.duels import Duels
from stimloop.models.search.pair_values import best_options, expected_gain, knowledge_gradient
from stimloop.models.search.published.brochu import Brochu
from stimloop.models.space.axes import Space
from stimloop.models.space.region import NothingAllowed

FREQUENCY = {"frequency_hz": {"values": FREQUENCIES_HZ, "scale": "log"}}
PHASE = {"phase_deg": {"values": PHASES_DEG, "period": 360}}
GRID = FREQUENCY | PHASE
STRATEGIES = ["default", "brochu", "random"]


def study(parameters=GRID, response=None, **more):
    plain = {"parameters": parameters, "response": {"kind": "preference", **(response or {})}, **more}
    return msgspec.convert(plain, Study)


def at(frequency_hz, phase_deg=0):
    return {"frequency_hz": frequency_hz, "phase_deg": phase_deg}


def run(optimizer, answer, count):
    pairs = []
    for _ in range(count):
        trial = optimizer.ask()
        optimizer.tell(trial, answer(*trial.pair))
        pairs.append(trial.pair)
    return pairs


def by(strength):
    return lambda a, b: "first" if strength(**a) > strength(**b) else "second"


def answers_of(subject):
    return lambda a, b: subject.choose(subject.true_strength(**a), subject.true_strength(**b))


def history_of(space, pairs, answers):
    return History.of(
        space, [Observation(*each) for each in zip(np.array(pairs, float), answers, strict=True)]
    )


def test_the_posterior_is_botorchs():
    pytest.importorskip("botorch")
    from benchmarks.preference_matched import matched_model

    space, rng = Space(study()), np.random.default_rng(0)
    prior = LatentPrior(space, Duels(space, 0).prior.hyper)  # PairwiseGP has no slips or bias
    stimuli = np.array([(hz, deg) for hz in (0, 3, 8, 19, 41, 100) for deg in (0, 120, 330)][2:], float)
    duels = np.array([rng.choice(12, 2, replace=False) for _ in range(25)])  # four are never shown
    answers = rng.integers(2, size=25)
    latent = Latent(prior, history_of(space, stimuli[duels], answers))
    winners_first = np.where(answers[:, None], duels, duels[:, ::-1])
    mean, covariance = matched_model(prior.points(stimuli), winners_first, prior.hyper)
    assert np.ptp(mean) > 1
    assert latent.mean(stimuli) == pytest.approx(mean, abs=1e-3)
    assert latent.covariance(stimuli) == pytest.approx(covariance, abs=1e-3)
    contrast = np.eye(16)[15] - np.append(np.full(5, 0.2), np.zeros(11))
    assert latent.sd(stimuli[15:], stimuli[:5]) ** 2 == pytest.approx(
        contrast @ covariance @ contrast, abs=1e-3
    )


def test_the_values_of_pairs_agree_with_sampling():
    rng = np.random.default_rng(0)
    mean, root = rng.normal(0, 0.5, 5), rng.normal(size=(5, 5))
    draws = mean + rng.normal(size=(400_000, 5)) @ root.T
    pairs = best_options(mean, root @ root.T, 10)
    assert (np.diff([draws[:, pair].max(axis=1).mean() for pair in pairs]) < 0.01).all()
    gain = expected_gain(mean[0], np.linalg.norm(root[0]))
    assert gain == pytest.approx(np.maximum(draws[:, 0], 0).mean(), abs=0.01)
    for (a, b), value in zip(pairs, knowledge_gradient(mean, root @ root.T, pairs), strict=True):
        won = draws[:, a] - draws[:, b] > rng.normal(size=len(draws))
        after = sum(draws[each].sum(axis=0).max() for each in (won, ~won)) / len(draws)
        assert value == pytest.approx(after - mean.max(), abs=0.02)


def test_ten_pairs_of_the_default_beat_twenty_of_the_others():
    def regret(strategy, count, seed):
        subject, optimizer = PhospheneSubject(seed), Optimizer(study(strategy=strategy), seed)
        run(optimizer, answers_of(subject), count)
        return 1 - subject.true_strength(**optimizer.best().params)

    default = np.mean([regret("default", 10, seed) for seed in range(30)])
    for strategy in ("brochu", "random"):
        assert default < np.mean([regret(strategy, 20, seed) for seed in range(30)])


def test_the_papers_method_keeps_its_best_so_far_in_every_pair():
    space, subject = Space(study()), PhospheneSubject(0)
    answer = by(subject.true_strength)
    pairs = run(Optimizer(study(strategy="brochu")), answer, 8)
    settings = [[space.setting(each) for each in pair] for pair in pairs]
    answers = [answer(*pair) == "first" for pair in pairs]
    for count in range(1, 8):
        latent = Brochu(space, 0).latent(history_of(space, settings[:count], answers[:count]))
        assert space.params(latent.tried[latent.mean(latent.tried).argmax()]) in pairs[count]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pair_is_never_one_stimulus_twice(strategy):
    space = {
        "frequency_hz": {"values": [0, 10], "scale": "log"},
        "phase_deg": {"values": [0, 180, 360], "period": 360},
        "current_ua": {"values": [0, 500]},
    }

    def stimulus(frequency_hz, phase_deg, current_ua):
        return phase_deg % 360 if frequency_hz and current_ua else None

    for a, b in run(Optimizer(study(space, strategy=strategy)), lambda *_: "tie", 25):
        assert stimulus(**a) != stimulus(**b)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_pairs_keep_to_the_envelope_and_need_two_stimuli(strategy):
    planner = Planner(study(strategy=strategy), 0)
    history = history_of(planner.space, [[(19, 0), (4, 90)]], [1.0])
    envelope = Envelope(ranges={"phase_deg": (0, 0)}, excluded={"frequency_hz": tuple(FREQUENCIES_HZ[3:])})
    pair = planner.propose(history, 2, envelope & Envelope(avoided=((1.0, 0.0),)))
    assert sorted(pair.tolist()) == [[0, 0], [2, 0]]
    assert planner.best(history, envelope) is None
    with pytest.raises(NothingAllowed, match="two different stimuli"):
        planner.propose(history, 2, Envelope(ranges={"frequency_hz": (0, 0)}))


def test_no_output_is_one_stimulus_to_the_model():
    space = Space(study())
    latent = Duels(space, 0).latent(history_of(space, [[(0, 90), (2, 270)]] * 3, [0.0] * 3))
    means = latent.mean(np.array([(0.0, deg) for deg in PHASES_DEG]))
    assert means == pytest.approx(means[0])
    assert means[0] < 0


def test_the_order_is_random():
    planner = Planner(study({"frequency_hz": {"values": [5, 20]}}), 0)
    history = history_of(planner.space, [[(20,), (5,)]] * 3, [1.0] * 3)
    assert 35 < sum(planner.propose(history, number, Envelope())[0, 0] == 20 for number in range(100)) < 65


def test_preparing_and_voided_trials_change_nothing():
    plain, busy, answer = Optimizer(study(), 3), Optimizer(study(), 3), by(PhospheneSubject(0).true_strength)
    for pair in run(plain, answer, 6):
        trial = busy.ask()
        busy.prepare()
        assert trial.pair == pair
        busy.tell(trial, answer(*pair))
    wrong = busy.add((at(19), at(1)), "second")
    assert busy.best() != plain.best()
    busy.void(wrong)
    assert busy.best() == plain.best()


def test_one_slip_does_not_move_the_recommendation():
    subject, optimizer = PhospheneSubject(1), Optimizer(study())
    run(optimizer, by(subject.true_strength), 20)
    optimizer.add((optimizer.best().params, at(2, 90)), "second")
    assert subject.true_strength(**optimizer.best().params) > 0.9


def test_a_slip_against_firm_evidence_counts_for_little():
    space = Space(study())
    pairs = [[(hz, 0), (lower, 0)] for hz, lower in ((3, 1), (8, 3), (19, 8)) for _ in range(10)]
    ends = np.array([(19.0, 0), (1, 0)])

    def lead(extra):
        history = history_of(space, [*pairs, *extra], [1.0] * 30 + [0.0] * len(extra))
        return -np.diff(Duels(space, 0).latent(history).mean(ends))[0]

    assert lead([ends]) > 0.9 * lead([])


def test_a_habit_of_one_button_is_not_taken_for_a_preference():
    def lead(habit):
        optimizer = Optimizer(study({"frequency_hz": {"values": [4, 19, 50, 100]}}))
        for _ in range(10):
            optimizer.add(({"frequency_hz": 50}, {"frequency_hz": 100}), habit[0])
            optimizer.add(({"frequency_hz": 100}, {"frequency_hz": 50}), habit[1])
            optimizer.add(({"frequency_hz": 4}, {"frequency_hz": 19}), "second")
        return optimizer.best().mean

    assert lead(["second", "second"]) < 0.8 * lead(["tie", "tie"])


@pytest.mark.parametrize(
    ("answers", "sure"), [(("first", "second"), True), (("tie", "tie"), False), (("second", "second"), False)]
)
def test_the_same_pair_thirty_times_in_both_orders(answers, sure):
    optimizer = Optimizer(study({"frequency_hz": {"values": [4, 19]}}))
    pair = {"frequency_hz": 19}, {"frequency_hz": 4}
    for _ in range(15):
        optimizer.add(pair, answers[0])
        optimizer.add(pair[::-1], answers[1])
    best = optimizer.best()
    assert (best.low > 0) == (best.high > 2) == sure  # a run of wins hardly bounds the lead
    assert optimizer.ask().pair in (pair, pair[::-1])


def test_a_cycle_favours_none_of_its_stimuli():
    optimizer = Optimizer(study({"frequency_hz": {"values": [5, 10, 20], "scale": "log"}}))
    for a, b in [(5, 10), (10, 20), (20, 5)] * 3:
        optimizer.add(({"frequency_hz": a}, {"frequency_hz": b}), "first")
    best = optimizer.best()
    assert best.low < 0 < best.high
    assert "do not yet show" in best.notes[-1]


def test_coin_flips_seldom_give_a_confident_winner():
    def confident(answer, seed):
        optimizer = Optimizer(study(), seed)
        run(optimizer, answer, 20)
        return optimizer.best().low > 0

    rng = np.random.default_rng(0)
    assert sum(confident(lambda *_: rng.choice(["first", "second"]), seed) for seed in range(15)) <= 1
    assert sum(confident(answers_of(PhospheneSubject(seed)), seed) for seed in range(15)) >= 8


@pytest.mark.parametrize("name", ["pairs", "pairs_keen", "pairs_leaning"])
def test_the_interval_holds_a_large_lead(name):
    assert sum(family.run(FAMILIES[name], seed).held for seed in range(1000, 1008)) >= 7


@pytest.mark.parametrize(("goal", "expected"), [("maximize", (0, 330)), ("minimize", (150, 180))])
def test_a_best_phase_of_345_degrees_is_found(goal, expected):
    for seed in range(3):
        optimizer = Optimizer(study(PHASE, {"goal": goal}), seed)
        run(optimizer, by(lambda phase_deg: np.cos(np.radians(phase_deg - 345))), 15)
        assert optimizer.best().params["phase_deg"] in expected


def test_0_and_330_degrees_are_neighbours():
    space = Space(study(PHASE))
    latent = Duels(space, 0).latent(history_of(space, [[(0,), (180,)]], [1.0]))
    above, below, far = latent.mean(np.array([[30.0], [330], [150]]))
    assert above == pytest.approx(below)
    assert below > far


def test_intensity_starts_low_and_climbs():
    optimizer = Optimizer(study(GRID | {"current_ua": {"low": 0, "high": 1000, "step": 25}}))
    subject, reached_ua = PhospheneSubject(0), 0
    for pair in run(optimizer, answers_of(subject), 25):
        assert max(each["current_ua"] for each in pair) <= reached_ua + 250
        reached_ua = max(reached_ua, *(each["current_ua"] * bool(each["frequency_hz"]) for each in pair))
    assert subject.true_strength(**optimizer.best().params) > 1.2


def test_a_current_at_0_hz_is_no_step_of_the_climb():
    optimizer = Optimizer(study(FREQUENCY | {"current_ua": {"low": 0, "high": 1000, "step": 25}}))
    optimizer.add(({"frequency_hz": 0, "current_ua": 1000}, {"frequency_hz": 9, "current_ua": 25}), "first")
    assert all(each["current_ua"] <= 275 for each in optimizer.ask().pair)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_pairs_on_forty_electrodes_keep_to_the_total(strategy):
    array = {"current_ua": {"electrodes": list(range(40)), "low": 0, "high": 50, "step": 1, "max_total": 500}}
    for a, b in run(Optimizer(study(array, strategy=strategy)), by(lambda current_ua: sum(current_ua)), 8):
        assert a != b
        assert all(0 < sum(each["current_ua"]) <= 500 for each in (a, b))


def test_answers_are_words():
    measure = Preference()
    assert [measure.checked(each) for each in ("First", "SECOND", "tie")] == [1, 0, 0.5]
    assert [measure.word(each) for each in (1.0, 0.0, 0.5)] == ["first", "second", "tie"]
    assert Measure().word(0.5) == 0.5
    optimizer = Optimizer(study())
    trial = optimizer.ask()
    for answer in (1, 0.5, "1", True, None, "yes", ""):
        with pytest.raises(ValueError, match="first, second, tie"):
            optimizer.tell(trial, answer)
    optimizer.tell(trial, "first")
    with pytest.raises(ValueError, match="already has the response first"):
        optimizer.tell(trial, "second")


@pytest.mark.parametrize(
    ("given", "message"), [(at(9), "takes a pair"), ((at(0, 30), at(0, 60)), "same stimulus")]
)
def test_only_a_real_pair_can_be_added(given, message):
    with pytest.raises(ValueError, match=message):
        Optimizer(study()).add(given, "first")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "bophos"}, "default, brochu, random"),
        ({"strategy": "brochu", "response": {"kind": "value"}}, "cannot run a value study"),
        ({"response": {"goal": "target", "target": 1}}, "no scale"),
        ({"response": {"low": 0}}, "remove low"),
        ({"side_effects": {"pain": {"kind": "value", "max": 2}}}, "cannot take side_effects"),
        ({"side_effects": {"pain": {"kind": "detection", "max": 2}}}, "is a number"),
        ({"covariates": {"age": {"low": 0, "high": 9}}}, "cannot take covariates"),
        ({"parameters": {"frequency_hz": {"low": 0, "high": 9, "scale": "log"}}}, "only a list"),
    ],
)
def test_what_cannot_apply_is_refused_at_load(options, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        study(**options)
