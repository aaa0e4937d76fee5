"""The ways to write a handler, and changed internals, each in TorchServe's own model loader."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ON_CPU_1 = [[1], 1]  # the mask, and torch's threads


@pytest.fixture(scope="module")
def results(tmp_path_factory, two_cpus):
    folder, script = tmp_path_factory.mktemp("handler"), Path(__file__).with_name("in_loader.py")
    command = [
        "env",
        f"SERVEPIN_DIR={folder}/ledger",
        *two_cpus,
        sys.executable,
        script,
        "handlers",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture
def pinned(results):
    return results["pinned handler"]


@pytest.fixture
def under_run(results):
    return results["any handler"]


@pytest.mark.parametrize(
    "style", ["First", "Last", "Deep", "Async", "Decorated", "Greedy", "spelling"]
)
def test_a_pinned_handler_is_placed_and_sized_before_initialize(pinned, style):
    result = pinned[style]
    assert (result["answer"], result["pinned"], result["findings"]) == ([ON_CPU_1], True, [])
    assert result["requests"] >= 1


@pytest.mark.parametrize("style", ["class", "function", "pinned", "pinned async"])
def test_the_wrapped_loader_places_any_handler_and_marks_each_request_once(under_run, style):
    expected = {"answer": [ON_CPU_1], "name": "m", "pinned": True, "findings": [], "requests": 1}
    assert under_run[style] == expected


def test_an_envelope_is_inside_the_request(under_run):
    [answer] = under_run["envelope"]["answer"]
    assert json.loads(answer) == {"predictions": [ON_CPU_1]}
    assert under_run["envelope"]["requests"] == 1


def test_the_handlers_own_error_reaches_torchserve(under_run):
    assert "the handler's own" in under_run["failing"]["error"]


def test_a_pinned_handler_under_run_still_describes_its_placement(under_run):
    assert under_run["describe"]["answer"][0]["servepin"]["cpus"] == [1]


def test_only_a_worker_that_can_use_its_gpu_is_a_gpu_worker(pinned):
    assert [pinned[case]["pinned"] for case in ("gpu", "cpu build", "hidden gpu")] == [
        False,
        True,
        True,
    ]


def test_faults_are_named_with_what_is_accepted_and_the_model_loads(pinned):
    assert pinned["faults"]["pinned"]
    for name, accepted in (
        ("'coers'", "weight, cores"),
        ("'cores'", "whole"),
        ("'mi'", "jemalloc"),
    ):
        assert any(name in each and accepted in each for each in pinned["faults"]["findings"])
    assert "must hold keys" in pinned["scalar"]["findings"][0]
    assert "[torchserve-block-misplaced]" in pinned["misplaced"]["findings"][0]


def test_an_allocator_that_nothing_preloaded_warns(pinned):
    assert "[torchserve-allocator-not-loaded]" in pinned["not preloaded"]["findings"][0]


def test_strict_fails_the_load(pinned):
    assert "cpus=4000" in pinned["strict"]["error"]


def test_base_handlers_onnx_session_gets_the_workers_size(pinned):
    assert pinned["onnx"]["answer"] == [[[-1.0], 1]]


@pytest.mark.parametrize("style", ["MixinFirst", "MixinLast"])
def test_pt2_loads_in_any_base_order_with_manifest_unchanged(pinned, style):
    assert pinned[style]["answer"] == [[0, 2], ["configFile", "serializedFile"]]


def test_base_initialize_is_not_replaced_for_other_formats(pinned):
    assert pinned["is base replaced"] is False


def test_load_names_conversion_when_torch_lacks_torchscript(pinned):
    assert "torch.export.save" in pinned["no TorchScript"]["error"]


def test_disabled_it_is_a_base_handler(pinned):
    assert pinned["disabled"]["answer"][0][0] == [0, 1]
    assert "name" not in pinned["disabled"]


@pytest.mark.parametrize(
    ("way", "case", "named"),
    [
        ("any handler", "no load", "TsModelLoader.load"),
        ("any handler", "changed load", "TsModelLoader.load"),
        ("any handler", "no _entry_point", "_entry_point"),
        ("pinned handler", "changed setup_ort_session", "setup_ort_session"),
        ("pinned handler", "no add_metric", "metrics"),
    ],
)
def test_a_changed_internal_means_stock_behaviour_and_one_warning(results, way, case, named):
    result = results[way][case]
    [warning] = result["findings"]
    assert "interface-changed" in warning
    assert named in warning
    assert result.get("untouched") or result["answer"]


def test_a_missing_internal_that_the_model_does_not_need_is_no_news(pinned):
    result = pinned["no setup_ort_session"]
    assert (result["answer"], result["findings"]) == ([ON_CPU_1], [])
