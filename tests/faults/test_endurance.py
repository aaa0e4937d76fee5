"""The short version of `python -m benchmarks.endurance`."""

import pytest

from harness.faults.endurance import crowd, in_subprocess, long_life

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_cpus")]


def test_memory_descriptors_and_the_ledger_stay_flat():
    life = in_subprocess(long_life, 2000, 100)
    assert life["grown"] == [], life
    assert life["loans"] > 0


def test_a_leak_of_one_object_a_request_would_be_seen():
    assert in_subprocess(long_life, 500, 10, True)["grown"] == ["server heap_blocks"]


@pytest.mark.extended
def test_200_workers_join_at_once():
    joined = in_subprocess(crowd, 200, 1)
    assert joined["workers_per_core"] == [100, 100]
    assert joined["warnings"] == ["cores-shared"]
