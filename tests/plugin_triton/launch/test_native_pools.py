"""Native backends' thread pools under `check`, `run` and `fix`."""

import re

import pytest

from harness.processes import servepin
from servepin_triton.config.model_config import parameters_of, read_config
from tests.plugin_triton.models import group, parameter
from tests.support.machines import write_machine

ONNX = "--backend-config=onnxruntime,"


def advised(finding):
    pairs = re.findall(r'key: "(\w+)" value { string_value: "(\d+)"', finding.fix)
    return {key: int(value) for key, value in pairs}


def parameters(triton, name="m"):
    return parameters_of(read_config(triton.repository / name / "config.pbtxt")[1])


@pytest.mark.parametrize(
    ("backend", "config", "expected"),
    [
        ("onnxruntime", "", {"intra_op_thread_count": 3, "inter_op_thread_count": 1}),
        ("pytorch", "count: 2", {"INTRA_OP_THREAD_COUNT": 3}),
        ("openvino", "count: 3", {"INFERENCE_NUM_THREADS": 6, "NUM_STREAMS": 3}),
        ("tensorflow", "count: 3", {"TF_NUM_INTRA_THREADS": 6, "TF_NUM_INTER_THREADS": 6}),
    ],
)
def test_fix_writes_the_parameters_that_check_advises(triton, backend, config, expected):
    triton.add(f'instance_group {{ kind: KIND_CPU host_policy: "p" {config} }}\n', backend)
    assert advised(triton.with_policies("p,cpu-cores=0-5").findings()["pool-oversized"]) == expected
    assert triton.fix() == ["m"]
    assert parameters(triton) == {key: str(value) for key, value in expected.items()}
    assert triton.findings() == {}
    assert triton.fix() == []


@pytest.mark.parametrize(
    ("backend", "follows"),
    [("pytorch", True), ("openvino", True), ("tensorflow", True), ("onnxruntime", False)],
)
def test_which_pools_follow_a_cpuset(triton, backend, follows):
    triton.add(group(1), backend)
    assert list(triton.on(cpuset="4-7").findings()) == ([] if follows else ["pool-oversized"])
    assert list(triton.on(quota=4).findings()) == ["pool-oversized"]


def test_a_cap_on_a_native_model_is_its_count_and_leaves_the_rest_to_others(triton):
    triton.add(group(1), "onnxruntime", name="a")
    triton.add(group(1) + parameter("servepin_cores", 1), "onnxruntime", name="b")
    assert advised(triton.findings()["options-ignored"])["intra_op_thread_count"] == 1
    triton.fix()
    assert parameters(triton, "a")["intra_op_thread_count"] == "15"
    assert parameters(triton, "b") == {"intra_op_thread_count": "1", "inter_op_thread_count": "1"}
    assert triton.findings() == {}


def test_a_weight_on_a_native_model_becomes_its_count(triton):
    triton.add(group(1) + parameter("servepin_weight", 3), "openvino", name="a")
    triton.add(group(1), "openvino", name="b")
    triton.on(nodes=1).fix()
    assert [parameters(triton, name)["INFERENCE_NUM_THREADS"] for name in "ab"] == ["6", "2"]
    assert triton.findings() == {}


@pytest.mark.parametrize(
    ("neighbour", "share"),
    [
        ({"config": group(1), "backend": "fil"}, 4),
        ({"config": group(1), "script": "eager_session"}, 4),
        ({"config": group(1), "script": "caller"}, 7),
        ({"config": group(1, kind="GPU"), "backend": "tensorflow"}, 4),
        ({"config": "instance_group { kind: KIND_CPU count: 1 passive: true }"}, 8),
        ({"config": group(1, kind="GPU"), "backend": "tensorrt"}, 8),
    ],
    ids=["unknown backend", "computing script", "BLS", "pool on a GPU", "passive", "no pool"],
)
def test_every_instance_that_starts_a_pool_counts(triton, neighbour, share):
    triton.add(group(1), "onnxruntime", name="z")
    triton.add(**neighbour)
    triton.on(cpuset="0-7", gpu_nodes=[0]).fix()
    assert parameters(triton, "z")["intra_op_thread_count"] == str(share)


@pytest.mark.slow
@pytest.mark.parametrize(("library", "share"), [("fastforest", 4), ("xgboost", 4), ("json", 7)])
def test_a_script_counts_if_it_imports_any_known_runtime(triton, tmp_path, library, share):
    (tmp_path / "forest_runtime.py").write_text(
        "from servepin.runtimes import Runtime\n"
        "class Forest(Runtime):\n"
        "    module = title = 'fastforest'\n"
    )
    env = {"PYTHONPATH": str(tmp_path), "SERVEPIN_RUNTIMES": "fastforest=forest_runtime:Forest"}
    triton.add(group(1), "onnxruntime", name="z")
    (triton.add(group(1), script="idle") / "1/model.py").write_text(f"import {library}\n")
    root = write_machine(tmp_path / "eight", cores=8)
    command = ["--root", root, "--", "tritonserver", f"--model-repository={triton.repository}"]
    assert servepin("fix", "--yes", *command, env=env).returncode == 0
    assert parameters(triton, "z")["intra_op_thread_count"] == str(share)


def test_onnx_runtime_starts_a_pool_for_each_gpu_instance(triton):
    triton.add(group(2, kind="GPU"), "onnxruntime")
    finding = triton.on(gpu_nodes=[0, 1]).findings()["pool-oversized"]
    assert advised(finding)["intra_op_thread_count"] == 4


def test_torch_has_one_count_for_all_its_models(triton):
    triton.add(group(1) + parameter("INTRA_OP_THREAD_COUNT", 2), "pytorch", name="a")
    triton.add(group(3), "pytorch", name="b")
    assert triton.findings() == {}
    triton.add(group(4) + parameter("INTRA_OP_THREAD_COUNT", 16), "pytorch", name="c")
    assert triton.fix() == ["a", "b", "c"]
    assert {parameters(triton, name)["INTRA_OP_THREAD_COUNT"] for name in "abc"} == {"2"}


def test_onnx_runtimes_global_pool(triton):
    triton.add(group(1), "onnxruntime")
    triton.on(quota=4).with_flags(f"{ONNX}enable-global-threadpool=1")
    assert triton.findings()["pool-oversized"].fix == f"Set {ONNX}intra_op_thread_count=4"
    assert triton.fix() == []
    assert triton.with_flags(f"{ONNX}intra_op_thread_count=4").findings() == {}


@pytest.mark.parametrize(
    ("backend", "variables", "flags"),
    [
        ("pytorch", {"OMP_NUM_THREADS": "4"}, ""),
        ("tensorflow", {"TF_NUM_INTRAOP_THREADS": "8"}, ""),
        (
            "onnxruntime",
            {},
            "enable-global-threadpool=1 intra_op_thread_count=7 inter_op_thread_count=1",
        ),
    ],
)
def test_run_sizes_what_a_flag_or_a_variable_can(triton, backend, variables, flags):
    triton.add(group(2), backend)
    assert list(triton.on(quota=8).under_run()) == ["native-pool-sized"]
    assert {name: value for name, value in triton.env.items() if "THREADS" in name} == variables
    assert triton.flags[1:] == [ONNX + flag for flag in flags.split()]
    assert triton.findings() == {}


@pytest.mark.parametrize(
    ("backend", "config", "flags", "env"),
    [
        ("openvino", "", "", {}),
        ("pytorch", parameter("INTRA_OP_THREAD_COUNT", 9), "", {}),
        ("pytorch", "", "", {"MKL_NUM_THREADS": "9"}),
        ("pytorch", "", "--model-repository=s3://more", {}),
        ("tensorflow", "", "--model-control-mode=explicit", {}),
        ("onnxruntime", parameter("intra_op_thread_count", 9), "", {}),
        ("onnxruntime", parameter("execution_mode", 1), "", {}),
        ("onnxruntime", "", "--host-policy=cpu,cpu-cores=0-3", {}),
        ("onnxruntime", "", "--model-control-mode=poll", {}),
        ("onnxruntime", "", f"{ONNX}enable-global-threadpool=0", {}),
    ],
)
def test_run_only_advises_where_it_cannot_be_sure(triton, backend, config, flags, env):
    triton.add(group(2) + config, backend)
    triton.on(quota=8).with_flags(flags).env = env
    mend = triton.mend()
    assert (mend.command, mend.findings) == (triton.launch.command, [])
    assert not any("THREADS" in name for name in mend.env)
    assert "pool-oversized" in triton.findings()


def test_run_takes_no_cores_from_a_native_model_for_a_python_one_that_may_be_idle(triton):
    triton.add(group(1), "pytorch", name="network")
    triton.add(group(3), script="eager_session")
    assert triton.under_run() == {}


HAND_WRITTEN = """\
# Größe: tuned by hand\r
platform: "onnxruntime_onnx"\r
parameters: [\r
  {\r
    key: "intra_op_thread_count"  # all of the old host\r
    value: { string_value: "64" }\r
  }\r
]\r
instance_group { count: 2 }  # measured\r
"""


@pytest.mark.slow
def test_the_fix_command_shows_the_diff_and_keeps_all_else(triton, tmp_path):
    file = triton.add(backend=None) / "config.pbtxt"
    before = HAND_WRITTEN.encode("cp1252")
    file.write_bytes(before)
    root = write_machine(tmp_path / "root", cores=8)
    command = ["--root", root, "--", "tritonserver", f"--model-repository={triton.repository}"]

    shown = servepin("fix", "--dry-run", *command).stdout
    assert '-    value: { string_value: "64" }' in shown
    assert '+    value: { string_value: "4" }' in shown
    assert file.read_bytes() == before

    assert servepin("fix", "--yes", *command).returncode == 0
    added = parameter("inter_op_thread_count", 1).replace("\n", "\r\n").encode()
    assert file.read_bytes() == before.replace(b'"64"', b'"4"') + added
