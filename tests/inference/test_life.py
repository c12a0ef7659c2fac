"""Remaining life, against a wear law whose life is lognormal."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq

RATE, TIMES = {"rate": stats.lognorm(0.3)}, np.linspace(0, 10, 21)
LIFE = stats.lognorm(0.3, scale=2)  # the time at which rate × t reaches 2


def wear(sign=1):
    model = uq.Model(lambda rate: {"wear": sign * rate[:, None] * TIMES}, RATE, True)
    return uq.standard_prior(model, samples=8192)


@pytest.mark.parametrize("sign", [1, -1])
def test_life_has_its_closed_form_whether_the_curve_rises_or_falls(sign):
    life = wear(sign).remaining_life("wear", 2 * sign, TIMES)
    assert (life.mean["life"], life.sd["life"]) == pytest.approx(
        (LIFE.mean(), LIFE.std()), rel=0.005
    )
    assert life.probability("life", below=1.5) == pytest.approx(LIFE.cdf(1.5), abs=0.001)


def test_time_may_be_a_condition_and_data_narrow_the_life():
    model = uq.Model(lambda rate, t: {"wear": rate * t}, RATE, True, {"t": stats.uniform(0, 10)})
    posterior = uq.standard_prior(model).infer({"wear": 0.8}, {"wear": 0.02}, conditions={"t": 1})
    low, high = posterior.interval(0.9)["rate"]
    life = posterior.remaining_life("wear", 2, {"t": TIMES}, now=1)
    assert life.interval(0.9)["life"] == pytest.approx((2 / high - 1, 2 / low - 1), rel=0.005)


def test_life_from_now_is_given_survival_until_now():
    life = wear().remaining_life("wear", 2, TIMES, now=2)
    assert life.probability("life", below=0.5) == pytest.approx(
        1 - LIFE.sf(2.5) / LIFE.sf(2), abs=0.002
    )
    assert "50.0% had already crossed" in repr(life)


def test_lives_past_the_last_time_have_quantiles_but_no_mean():
    life = wear().remaining_life("wear", 10, TIMES)
    assert life.beyond == pytest.approx(0.5, abs=0.001)
    assert life.interval(0.9)["life"] == pytest.approx((5 * LIFE.ppf(0.05), np.inf), rel=0.002)
    assert life.probability("life", above=8) == pytest.approx(LIFE.sf(1.6), abs=0.002)
    assert "> 10" in repr(life)
    with pytest.raises(uq.UqpopError, match="Extend the times"):
        life.mean["life"]
    with pytest.raises(uq.UqpopError, match="ends at 10"):
        life.probability("life", below=11)


def test_a_curve_that_rises_and_falls_needs_a_direction():
    model = uq.Model(lambda rate: {"u": rate[:, None] * TIMES * (10 - TIMES)}, RATE, True)
    prior = uq.standard_prior(model, samples=4096)
    with pytest.raises(uq.UqpopError, match="direction="):
        prior.remaining_life("u", 9, TIMES)
    life = prior.remaining_life("u", 9, TIMES, direction="rising")
    assert life.probability("life", below=1) == pytest.approx(0.5, abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("wear", 2, TIMES[:5]), {}, "21 points, but there are 5 times"),
        (("wear", 2, TIMES[::-1]), {}, "rising"),
        (("wear", 2, None), {}, "times must be a list"),
        (("wear", "two", TIMES), {}, "limit must be"),
        (("waer", 2, TIMES), {}, 'Did you mean "wear"'),
        (("wear", 2, TIMES), {"now": 12}, "outside the times"),
        (("wear", 2, TIMES), {"now": 9}, "past its limit now"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, message):
    with pytest.raises(uq.UqpopError, match=message):
        wear().remaining_life(*arguments, **options)
