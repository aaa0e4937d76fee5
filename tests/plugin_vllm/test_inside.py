"""The entry point, loaded by vLLM's own plugin loader around vLLM's own binding code."""

import pytest

from tests.plugin_vllm.launches import BIND, Refusal

pytestmark = pytest.mark.slow
TWO = {BIND: "0-17|18-35"}


def test_surplus_groups_get_one_warning_and_the_binding_is_unchanged(vllm):
    started = vllm("start", env=TWO, ranks=1)
    (warning,) = started["log"]
    assert "vllm-surplus-groups" in warning
    assert "CPUs 18-35 would idle" in warning
    assert "-tp 2" in warning
    assert started["groups"] == [list(range(18))]


@pytest.mark.parametrize(
    "launch",
    [
        {"ranks": 2},
        {"ranks": 1, "replicas": 2, "parallel": {"data_parallel_size_local": 2}},
        {
            "ranks": 1,
            "replicas": 2,
            "parallel": {"data_parallel_size_local": 1},
            "argv": ["/venv/bin/vllm", "serve", "model", "-dp", "2"],
        },
    ],
    ids=["tensor-parallel", "replicas", "replicas of a dense model"],
)
def test_groups_that_match_get_no_warning(vllm, launch):
    started = vllm("start", env=TWO, **launch)
    assert (started["wrapped"], started["log"], len(started["groups"])) == (True, [], 2)


def test_only_the_first_replica_warns(vllm):
    parallel = {"data_parallel_size_local": 2}
    started = vllm("start", env={BIND: "0|1|2|3"}, ranks=1, replicas=2, parallel=parallel)
    (warning,) = started["log"]
    assert "CPUs 2-3 would idle" in warning


@pytest.mark.parametrize(
    "launch",
    [
        {"env": TWO, "cpu": False},
        {"env": {**TWO, "SERVEPIN_DISABLE": "1"}},
    ],
    ids=["gpu host", "disabled"],
)
def test_vllm_is_left_alone(vllm, launch):
    started = vllm("start", ranks=1, **launch)
    assert (started["wrapped"], started["log"]) == (False, [])


@pytest.mark.parametrize(
    "launch",
    [
        {"env": {BIND: "0|junk"}},
        {"env": {BIND: "0|0-99999999999"}},
        {"env": {BIND: "0|1"}, "parallel": {"pipeline_parallel_size": None}},
        {"env": {BIND: "0|1"}, "broken": "vllm.utils.ompmultiprocessing"},
    ],
    ids=["unreadable surplus", "huge surplus", "changed config", "missing class"],
)
def test_a_failure_of_ours_means_stock_behaviour_and_one_warning(vllm, launch):
    started = vllm("start", ranks=1, **launch)
    assert started["groups"] == [[0]]
    (warning,) = started["log"]
    assert "vllm-binding-unchecked" in warning


def test_vllms_own_errors_pass_through(vllm):
    with pytest.raises(Refusal, match="doesn't match local world size 4"):
        vllm("start", env=TWO, ranks=4)
