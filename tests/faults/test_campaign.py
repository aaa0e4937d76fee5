"""The short version of `python -m benchmarks.faults`, which also times the recoveries."""

import pytest

from harness.faults import campaign

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_cpus", "_namespaces")]


def test_no_request_fails_hangs_or_differs_and_the_plan_comes_right_after_each_kind_of_fault():
    kinds = campaign.possible_kinds()
    rows = campaign.run(3 * len(kinds), lanes=7, seed=1)
    assert [(row["kind"], row["error"]) for row in rows if row["error"]] == []
    assert sorted(row["kind"] for row in rows) == sorted(3 * kinds)
    assert all(row["requests"] for row in rows)
