"""Where instances run on a real server, by /proc, through loads and reloads."""

import re

import pytest

from harness import torchserve
from harness.processes import thread_masks, wait_for
from harness.triton import running_triton
from tests.plugin_triton import models
from tests.plugin_triton.models import group

pytestmark = pytest.mark.slow


def settles(host, model, masks):
    """Both the kernel and the ledger show these instances, and no others."""
    wait_for(lambda: host.masks(model) == masks, 30, f"{masks}")
    planned = {w["pid"]: {"-".join(map(str, w["cpus"]))} for w in host.workers()}
    assert planned == {pid: thread_masks(pid) for pid in host.server.stubs(model)}


def shown_cpus(host, model):
    series = rf'^servepin_placement{{cpus="([^"]*)",model="{model}".* 1$'
    return sorted(re.findall(series, host.server.metrics_text(), re.MULTILINE))


@pytest.mark.extended
def test_loads_and_reloads_leave_a_correct_plan(host):
    def rewrite(config):
        text = f'backend: "python"\n{models.REPORTER_TENSORS}{config}'
        (host.repository / "life/config.pbtxt").write_text(text)
        before = set(host.server.stubs("life"))
        assert host.load("life") is None
        return before

    assert host.add_reporter("life", group(2, "both")) is None
    settles(host, "life", ["0", "1"])
    answer = host.ask("life")
    assert len(answer["loaded_on"]) == 1
    assert set(answer["pools"]) == {1}
    assert re.search(r"servepin: life_0_1 \(pid \d+\) policy=both cpus=[01] ", host.server.log())

    (host.repository / "life/1/new-file").touch()
    old = rewrite(group(2, "both"))
    settles(host, "life", ["0", "1"])
    assert not old & set(host.server.stubs("life"))
    wait_for(lambda: shown_cpus(host, "life") == ["0", "1"])

    old = rewrite(group(1, "both"))
    settles(host, "life", ["0-1"])
    assert set(host.server.stubs("life")) < old  # so the next ones get a stale model_config
    wait_for(lambda: shown_cpus(host, "life") == ["0-1"])
    assert set(host.ask("life")["pools"]) == {2}

    rewrite(group(1, "one"))
    settles(host, "life", ["1"])
    rewrite(group(2))
    settles(host, "life", ["0", "1"])

    host.unload("life")
    assert host.workers() == []
    assert "servepin_" not in re.sub("#.*", "", host.server.metrics_text())


@pytest.mark.extended
def test_a_policy_changed_in_the_load_request_is_followed(host):
    assert host.add_reporter("moved", group(1, "zero")) is None
    config = host.server.call("models/moved/config")[1]
    for policy, mask in [("zero", "0"), ("one", "1"), ("", "0-1")]:
        config["instance_group"][0]["host_policy"] = policy
        assert host.load("moved", config) is None
        settles(host, "moved", [mask])


def test_models_divide_one_policy(host):
    assert host.add_reporter("first", group(1, "both")) is None
    assert host.masks("first") == ["0-1"]
    assert host.add_reporter("second", group(1, "both")) is None
    wait_for(lambda: host.masks("first", "second") == ["0", "1"])


def test_a_default_policy_name_is_followed(host):
    assert host.add_reporter("unnamed", group(kind="MODEL")) is None
    settles(host, "unnamed", ["1"])
    assert re.search(r"unnamed_0_0 \(pid \d+\) policy=model ", host.server.log())


def test_options_come_from_parameters_and_a_misspelt_policy_is_logged(host):
    option = 'parameters { key: "servepin_%s" value { string_value: "%s" } }\n'
    config = group(1, "bth") + option % ("cpus", 1) + option % ("wieght", 2)
    assert host.add_reporter("typo", config) is None
    settles(host, "typo", ["1"])
    wait_for(lambda: "[option-unknown] 'wieght'" in host.server.log())
    assert "[triton-policy-undefined] Model 'typo'" in host.server.log()
    assert "strict is on" in host.add_reporter("strict", group(1, "bth") + option % ("strict", 1))


def test_an_async_model_that_calls_super_is_placed_once(host):
    config = models.REPORTER_TENSORS + group(1, "one")
    assert host.add("later", config, script="async_reporter", beside=["reporter"]) is None
    assert set(host.ask("later")["pools"]) == {1}
    settles(host, "later", ["1"])


def test_a_gpu_instance_floats_and_never_falls_back_to_the_cpu(host, files):
    config = models.REPORTER_TENSORS + group()
    assert host.add("gpu", config, script="on_gpu", beside=["reporter"]) is None
    assert [(worker["cpus"], worker["pinned"]) for worker in host.workers()] == [([0, 1], False)]
    assert re.search(r"gpu_0_0 \(pid \d+\) policy=gpu_0 ", host.server.log())

    error = host.add("no_cuda", group(), file=files["onnx"], script="on_gpu")
    assert "ONNX Runtime cannot use CUDA" in error


def test_a_failed_load_leaves_no_entry(host):
    assert "ZeroDivisionError" in host.add("broken", models.REPORTER_TENSORS, script="failing")
    assert host.workers() == []


def test_triton_and_torchserve_share_one_ledger(host, tmp_path, two_cpus):
    assert host.add_reporter("beside") is None
    assert host.masks("beside") == ["0-1"]
    torchserve.pack(tmp_path, "other", (models.SCRIPTS / "torchserve_handler.py").read_text())
    env = {"SERVEPIN_DIR": str(host.ledger)}
    with torchserve.TorchServe(tmp_path, env=env, prefix=two_cpus) as other:
        [pid] = other.register("other")
        wait_for(lambda: sorted([*host.masks("beside"), *thread_masks(pid)]) == ["0", "1"])


@pytest.mark.parametrize(
    ("env", "masks"),
    [
        ({"TRITON_PARALLEL_INSTANCE_LOADING": 0}, [{"0"}, {"1"}]),
        ({"SERVEPIN_DISABLE": 1}, [{"0-1"}, {"1"}]),
    ],
    ids=["a mask left by the instance before is no limit", "disabled"],
)
def test_a_group_without_a_policy_beside_one_with(tmp_path, two_cpus, env, masks):
    config = models.REPORTER_TENSORS + group(1, "one") + group(1)
    models.write_model(tmp_path / "models", "m", config, script="reporter")
    flag = "--host-policy=one,cpu-cores=1-1"
    with running_triton(tmp_path / "models", flag, env=env, prefix=two_cpus) as server:
        wait_for(lambda: sorted(map(thread_masks, server.stubs("m")), key=min) == masks)
