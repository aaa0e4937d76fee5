"""Figures and intervals, from invented turns whose truth is known."""

import math

import numpy as np
import pytest

from servepin._bench import planning
from servepin._bench.load.generator import TurnResult
from servepin._bench.load.paired import Ratio, measure, ratio, turn_order


def drifting(generator, rounds, factor):
    """Two settings on a machine whose speed swings widely, with 5% of noise in each turn."""
    speeds = generator.lognormal(0, 0.3, rounds)
    noisy = (speeds * scale * generator.lognormal(0, 0.05, rounds) for scale in (factor, 1))
    return [[TurnResult(1, 100 * speed) for speed in each] for each in noisy]


def test_figures_pool_the_turns():
    turns = [TurnResult(1, 10, [0.1] * 99), TurnResult(3, 10, [0.1, 10.2])]
    assert measure(turns, "rate") == 5
    assert measure(turns, "mean") == pytest.approx(0.2)
    assert measure(turns, "p50") == measure(turns, "p99") == pytest.approx(0.1)
    assert math.isnan(measure([TurnResult(1, errors=3)], "p99"))


@pytest.mark.parametrize("rounds", [3, 12])
def test_the_interval_holds_the_truth_19_times_in_20(rounds):
    generator = np.random.default_rng(rounds)
    found = [ratio(*drifting(generator, rounds, 1.2), "rate") for _ in range(200)]
    assert 0.90 <= np.mean([each.low <= 1.2 <= each.high for each in found]) <= 0.99


def test_pairing_takes_the_drift_out():
    first, second = drifting(np.random.default_rng(0), 40, 1.1)
    paired, unpaired = ratio(first, second, "rate"), ratio(first, second[::-1], "rate")
    assert paired.high - paired.low < 0.06 < 0.2 < unpaired.high - unpaired.low
    assert paired.differs


def test_a_p99_has_an_interval_too():
    generator = np.random.default_rng(0)
    slow, fast = (
        [TurnResult(1, 200, list(generator.exponential(mean, 200))) for _ in range(10)]
        for mean in (2, 1)
    )
    found = ratio(slow, fast, "p99")
    assert 1.5 < found.low < 2 < found.high < 2.7


@pytest.mark.parametrize(
    ("found", "differs"),
    [
        (Ratio(1.3, 0.9, 1.9), False),
        (Ratio(1.02, 1.01, 1.03), False),
        (Ratio(0.9, 0.85, 0.95), True),
    ],
)
def test_a_difference_must_be_beyond_the_noise_and_matter(found, differs):
    assert found.differs is differs


def test_one_round_or_no_answer_shows_nothing():
    fast, slow, dead = ([TurnResult(1, count)] for count in (100, 10, 0))
    assert str(ratio(fast, slow, "rate")) == "10.00 (no interval)"
    assert not ratio(fast, slow, "rate").differs
    assert str(ratio(fast * 3, dead * 3, "rate")) == "unknown"


def test_a_steady_drift_favours_no_setting():
    orders = [turn_order("abcde", number) for number in range(6)]
    assert {sum(order.index(name) for order in orders) for name in "abcde"} == {12}
    assert len(set(map(tuple, orders))) > 2


@pytest.mark.parametrize("overhead", [0, 0.1, 0.5])
def test_the_seconds_are_spent_and_not_overspent(overhead):
    budget = planning.Budget(60)
    for rounds_left in range(5, 0, -1):
        if budget.begin_round(rounds_left, 30):
            budget.spend(30 * (budget.turn_seconds + overhead))
            budget.end_round()
    assert -0.01 < budget.seconds_left < 1 + 30 * overhead


def test_slow_starts_mean_fewer_rounds():
    options = planning.Options(seconds=95)
    assert [planning.round_count(options, 12, starts) for starts in (0, 20, 200)] == [15, 5, 3]
