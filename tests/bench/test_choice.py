"""The recommendation and the doubts, from invented measurements."""

import numpy as np

from servepin._bench.checks import doubts
from servepin._bench.choice import Chooser
from servepin._bench.load.generator import TurnResult
from servepin._bench.measurements import Candidate, Measurements

STOCK, ONE_THREAD, SERVEPIN = (Candidate(name, 2) for name in ("stock", "one-thread", "servepin"))
WIDE = Candidate("stock", 1)


def measured(table, noise=0.01):
    """For each candidate: its saturated rate, and its ms for one client, at 20/s and at 50/s."""
    generator, made = np.random.default_rng(1), Measurements(list(table))
    for candidate, (rate, alone, *poisson) in table.items():
        loads = {"saturated": (rate, 4000 / rate), "one-client": (1000 / alone, alone)}
        loads.update((offered, (offered, ms)) for offered, ms in zip((20.0, 50.0), poisson))
        for load, (completed, ms) in loads.items():
            # In pairs about 1, so that the noise widens the interval and keeps the ratio.
            swings = [1 + sign * s for s in generator.uniform(0, noise, 3) for sign in (1, -1)]
            for number, swing in enumerate(swings):
                latencies = [ms * swing / 1000] * 30
                turn = TurnResult(1, completed * swing, latencies, elapsed=1, client_idle=0.9)
                made.turns[candidate, load][number] = turn
    return made


def choose(made, p99_ms=None):
    choice = Chooser(made, made.results(), p99_ms).choose()
    return choice.candidate, [finding.code for finding in choice.findings]


def codes(made, env=None):
    return [finding.code for finding in doubts(made, made.results(), env or {})]


def test_the_highest_rate_wins():
    table = {WIDE: (70, 15), STOCK: (20, 16), ONE_THREAD: (80, 25), SERVEPIN: (100, 25)}
    assert choose(measured(table)) == (SERVEPIN, [])
    assert choose(measured({**table, WIDE: (120, 15)})) == (WIDE, ["bench-no-gain"])


def test_at_equal_rates_a_lower_latency_wins():
    made = measured({ONE_THREAD: (100, 25), SERVEPIN: (99, 17)})
    assert choose(made) == (SERVEPIN, [])
    assert "0.68 (" in Chooser(made, made.results(), None).choose().reason


def test_equal_settings_give_the_simplest():
    table = {SERVEPIN: (102, 20), ONE_THREAD: (101, 20), STOCK: (100, 20), WIDE: (100, 20)}
    assert choose(measured(table)) == (WIDE, ["bench-no-gain"])


def test_a_gain_within_the_noise_is_called_so():
    slight, large = ({ONE_THREAD: (100, 20), SERVEPIN: (rate, 20)} for rate in (106, 118))
    assert choose(measured(slight, noise=0.5)) == (ONE_THREAD, ["bench-within-noise"])
    assert choose(measured(large, noise=0.5)) == (SERVEPIN, ["bench-within-noise"])


def test_one_round_proves_no_loss_either():
    made = measured({ONE_THREAD: (100, 20), SERVEPIN: (60, 30)})
    made.turns = {key: {0: turns[0]} for key, turns in made.turns.items()}
    assert choose(made) == (ONE_THREAD, ["bench-within-noise"])


def test_the_highest_rate_within_the_p99():
    table = {WIDE: (90, 26, 27, 30), ONE_THREAD: (110, 26, 28, 35)}
    assert choose(measured(table), p99_ms=50) == (ONE_THREAD, [])
    assert choose(measured(table), p99_ms=32) == (WIDE, [])
    assert choose(measured(table), p99_ms=5) == (None, ["bench-p99-unmet"])


def test_passing_the_p99_only_at_a_higher_rate_does_not_count():
    table = {WIDE: (60, 29, 40, 25), ONE_THREAD: (60, 25, 40, 40)}
    assert choose(measured(table), p99_ms=30)[0] == ONE_THREAD


def test_a_setting_with_failures_is_not_recommended():
    made = measured({STOCK: (100, 20), ONE_THREAD: (50, 20)})
    made.turns[STOCK, "saturated"][0].errors = 1
    assert (choose(made)[0], codes(made)) == (ONE_THREAD, ["bench-requests-failed"])


def test_another_answer_rules_a_setting_out_but_a_field_that_always_varies_does_not():
    made = measured({STOCK: (50, 20), ONE_THREAD: (80, 20), SERVEPIN: (100, 20)})
    made.answers[STOCK] = [[{"pid": 1, "label": "a"}], [{"pid": 2, "label": "a"}]]
    made.answers[ONE_THREAD] = [[{"pid": 3, "label": "a"}]]
    made.answers[SERVEPIN] = [[{"pid": 4, "label": "b"}]]
    assert choose(made)[0] == ONE_THREAD
    assert codes(made) == ["bench-answers-differ", "bench-answers-vary"]


def test_servepin_gets_no_credit_where_it_placed_nothing():
    made = measured({STOCK: (100, 20), SERVEPIN: (150, 20)})
    made.unplaced.add(SERVEPIN)
    assert choose(made) == (STOCK, ["bench-no-gain"])
    assert codes(made, {"OMP_NUM_THREADS": "2"}) == ["bench-nothing-placed", "bench-threads-preset"]


def test_a_client_that_never_waits_was_the_limit():
    made = measured({STOCK: (4000, 1)})
    assert codes(made) == []
    for turn in made.turns_of(STOCK, "saturated"):
        turn.client_idle = 0.05
    assert codes(made) == ["bench-client-bound"]


def test_nothing_is_recommended_before_every_candidate_had_a_turn():
    made = measured({STOCK: (100, 20)})
    made.candidates.append(SERVEPIN)
    assert choose(made) == (None, [])
