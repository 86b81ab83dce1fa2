"""The search space and the sampler, with the inputs that break other optimisers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stimloop.models.measures.base import Measure
from stimloop.models.problem import Envelope, Limit, Parameter, Problem
from stimloop.models.space.axes import Space
from stimloop.models.space.region import NothingAllowed, Region
from stimloop.models.space.sampler import Sampler


def sampler_of(parameters, *limits, envelope=None):
    space = Space(Problem(parameters, Measure(), limits))
    return Sampler(Region(space, envelope or Envelope()))


def draw(sampler, count=2000):
    rng = np.random.default_rng(0)
    return sampler.fit(sampler.spread(rng.random((count, len(sampler.levels)))), rng)


def currents(count, low, high, step, total):
    return {"current_ua": Parameter(low, high, step, electrodes=tuple(range(count)), max_total=total)}


def test_rounding_never_breaks_the_total():
    wishes = np.array([3.5, 3.5, 2.5]) + np.random.default_rng(0).normal(0, 0.05, (500, 3))
    settings = sampler_of(currents(3, 0, 10, 1, 10)).fit(wishes, np.random.default_rng(0))
    assert settings.sum(axis=1).max() == 10
    assert (settings == settings.round()).all()


def test_tenths_that_sum_to_the_total_are_allowed_and_the_next_is_not():
    sampler = sampler_of(currents(2, 0, 1, 0.1, 0.3))
    assert sampler.region.contains(np.array([[0.1, 0.2], [0.2, 0.2]])).tolist() == [True, False]
    assert sampler.fit(np.array([[0.1, 0.2]]), np.random.default_rng(0)).tolist() == [[0.1, 0.2]]
    assert len(sampler.everything()) == 9


@pytest.mark.parametrize("count", [40, 96, 1024])
def test_a_tiny_corner_of_the_box_is_sampled_whole_and_varied(count):
    settings = draw(sampler_of(currents(count, 0, 50, 1, 500)))
    assert len(np.unique(settings, axis=0)) == 2000
    assert settings.sum(axis=1).max() == 500
    assert settings.mean(axis=0) == pytest.approx(np.full(count, 495 / count), rel=0.2)


def test_minimums_that_fill_the_total_leave_one_point_and_more_leave_none():
    assert np.unique(draw(sampler_of(currents(4, 5, 50, 1, 20))), axis=0).tolist() == [[5, 5, 5, 5]]
    with pytest.raises(NothingAllowed, match="max_total = 19"):
        sampler_of(currents(4, 5, 50, 1, 19))


def test_a_narrow_range_and_a_wide_one_are_both_covered():
    settings = draw(sampler_of({"a": Parameter(0.1, 0.6), "b": Parameter(30, 700)}))
    for column, span in zip(settings.T, [(0.1, 0.6), (30, 700)], strict=True):
        assert np.histogram(column, 10, span)[0].min() > 150


def test_a_log_scale_gives_each_decade_its_share():
    settings = draw(sampler_of({"frequency_hz": Parameter(1, 1000, scale="log")}))
    assert np.histogram(settings, [1, 10, 100, 1000])[0].min() > 600


def test_a_product_limit_holds_and_is_reached():
    parameters = {"current_ua": Parameter(100, 2500, 50), "pulse_width_us": Parameter(100, 500, 10)}
    charges = draw(sampler_of(parameters, Limit(200_000, product=tuple(parameters)))).prod(axis=1)
    assert charges.max() == 200_000
    assert np.histogram(charges, 4, (0, 200_000))[0].min() > 40


def test_an_envelope_keeps_to_device_steps_ranges_and_usable_electrodes():
    envelope = Envelope(
        ranges={"current_ua": (4, 31)}, steps={"current_ua": 5}, excluded={"current_ua": (1,)}
    )
    settings = draw(sampler_of(currents(3, 2, 50, 1, 200), envelope=envelope))
    assert set(settings[:, [0, 2]].flat) == {5, 10, 15, 20, 25, 30}
    assert not settings[:, 1].any()


def test_phases_either_side_of_zero_are_neighbours_and_electrodes_lie_where_they_are():
    phase = Parameter(0, 330, 30, period=360)
    electrode = Parameter(values=(9, 1, 5), positions=((0, 0), (4, 0), (0, 1)))
    space = Space(Problem({"phase_deg": phase, "electrode": electrode}, Measure()))
    points = space.features(np.array([[0.0, 9], [330, 9], [30, 9], [0, 5], [0, 1]]))
    gaps = np.linalg.norm(points[1:] - points[0], axis=1)
    assert gaps == pytest.approx([np.sin(np.pi / 12), np.sin(np.pi / 12), 0.25, 1])


@given(
    count=st.integers(1, 8),
    low=st.integers(0, 3),
    step=st.sampled_from(["0.1", "0.25", "1", "7"]),
    widths=st.lists(st.integers(1, 500), min_size=1, max_size=6, unique=True),
    room=st.lists(st.integers(0, 60), min_size=3, max_size=3),
)
def test_every_candidate_meets_every_limit_in_exact_arithmetic(count, low, step, widths, room):
    step, narrowest = Fraction(step), min(widths)
    total, each, charge = (
        step * (n * low + r) * w
        for n, r, w in zip((count, 1, count), room, (1, narrowest, narrowest), strict=True)
    )
    parameters = currents(count, float(low * step), float(40 * step), float(step), float(total))
    parameters["pulse_width_us"] = Parameter(values=tuple(map(float, widths)))
    limits = (
        Limit(float(each), product=tuple(parameters)),
        Limit(float(charge), ("current_ua",), ("pulse_width_us",)),
    )
    for *amplitudes, width in (
        [Fraction(str(v)) for v in row] for row in draw(sampler_of(parameters, *limits), 30)
    ):
        assert all(value % step == 0 and value >= low * step for value in amplitudes)
        assert width in widths
        assert sum(amplitudes) <= total
        assert max(amplitudes) * width <= each
        assert sum(amplitudes) * width <= charge
