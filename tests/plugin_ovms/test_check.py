"""`check` asks what the server asks, and says what it did and did not look at."""

import json
from pathlib import PurePosixPath

import pytest

from harness.ovms.models import PHI2_LOG, sized, write_ir, write_llm, write_onnx, write_phi2
from servepin.hooks import ContainerPath
from servepin_ovms.models import network
from servepin_ovms.models.extra import MissingExtraError

MODEL = ["--model_name", "m", "--model_path", "repo/m", "--port", "9000"]
ENTRY = {"name": "m", "base_path": "repo/m"}


@pytest.fixture(autouse=True)
def model(repo):
    return write_ir(repo / "m/1/m.xml", sized(1))


def precision(value):
    return ["--plugin_config", json.dumps({"INFERENCE_PRECISION_HINT": value})]


@pytest.mark.parametrize(
    ("flags", "errors"),
    [
        ([], set()),
        (["--plugin_config", '{"AFFINITY": "NUMA"}'], {"ovms-key-unsupported"}),
        (["--plugin_config", '{"CACHE_DIR": "/c"}'], {"ovms-key-unsupported"}),
        (['--plugin_config={"CPU_THREADS_NUM": 2}'], {"ovms-key-unsupported"}),
        (['--plugin_config={"CPU_THREADS_NUM": "2"}'], set()),
        (["--target_device=AUTO", '--plugin_config={"NUM_STREAMS":1}'], {"ovms-key-unsupported"}),
        (["--target_device=AUTO:CPU", '--plugin_config={"NUM_STREAMS":1}'], set()),
        (['--plugin_config={"FULL_DEVICE_NAME": "x"}'], {"ovms-value-invalid"}),
        (["--target_device=AUTO:CPU", '--plugin_config={"FULL_DEVICE_NAME": "x"}'], set()),
        (["--plugin_config", "{NUM_STREAMS: 1}"], {"ovms-flag-invalid"}),
        (["--plugin_config", '{"A": {}}'], {"ovms-config-invalid"}),
        (["--plugin_config", '{"DEVICE_PROPERTIES": {"CPU": {"NUM_STREAMS": 1}}}'], set()),
        (["--plugin_config", '{"DEVICE_PROPERTIES": {"CPU": 1}}'], {"ovms-config-invalid"}),
        *[(precision(value), {"ovms-value-invalid"}) for value in ("fp32", "fp16", "F32", "i8")],
        *[(precision(value), set()) for value in ("f32", "FP32", "bf16")],
        (["--target_device", "NPU", *precision("i8")], set()),
        (["--target_device", "cpu"], {"ovms-device-invalid"}),
        (["--shape", '{"y": "(1,8)"}'], {"ovms-value-invalid"}),
        (["--shape", "auto", "--batch_size", "-1"], set()),
        (["--nireq", "100001"], {"ovms-value-invalid"}),
        (["--model_version_policy", '{"specific": {"versions": [7]}}'], {"ovms-model-broken"}),
        (["--model_path", "repo/../repo/m"], {"ovms-value-invalid"}),
        (["--cache_size", "4"], {"ovms-flag-invalid"}),
        (["--grpc_workers", "5"], {"ovms-grpc-workers"}),
        (["--rest_workers", "4"], {"ovms-flag-invalid"}),
        (["--rest_port", "9000"], {"ovms-flag-invalid"}),
        (["--rest_port"], {"ovms-flag-invalid"}),
        (["--grpc_workers", "0", "--version"], set()),
    ],
)
def test_single_model_command_lines(check, flags, errors):
    assert check(*MODEL, *flags).codes("error") == errors


def test_a_launcher_hides_nothing(check):
    result = check(*MODEL, "--grpc_workers", 3, program="tini -- taskset -c 0,1 ovms")
    assert result.finding("ovms-grpc-workers")["fix"] == "Pass --grpc_workers 2."


def test_device_limits_come_from_the_environment(repo, check, tmp_path):
    write_phi2(repo)
    (tmp_path / "log").write_text(PHI2_LOG)
    flags = [*MODEL, "--model_path", "repo/phi-2", "--target_device", "HETERO:GPU,CPU"]
    assert check(*flags).codes("error") == set()
    assert "the memory of GPU" in check(*flags).unchecked
    limited = check(*flags, env={"SERVEPIN_OVMS_DEVICE_LIMITS": str(tmp_path / "log")})
    assert "ovms-buffer-too-large" in limited.codes("error")
    assert "against GPU" in limited.checked


def test_what_is_not_known_is_listed(repo, check, write_config):
    (repo / "py").mkdir()
    (repo / "py/graph.pbtxt").write_text('node { calculator: "PythonExecutorCalculator" }')
    flags = write_config(
        ENTRY | {"plugin_config": {"TBB_PARTITIONER": "x"}},
        {"name": "remote", "base_path": "s3://bucket/m", "target_device": "GPU"},
        {"name": "repo/py"},
        custom_node_library_config_list=[{"name": "n", "base_path": "n.so"}],
    )
    result = check(*flags, "--new_flag=1", version="2026.4")
    assert "'m' (CPU, up to 4 threads in 1 stream)" in result.checked
    for phrase in ("--new_flag", "TBB_PARTITIONER", "'remote'", "PythonExecutor", "custom nodes"):
        assert phrase in result.unchecked
    assert "starts no server" in check("--pull", "--source_model", "x").unchecked


def test_the_version_is_given_read_or_assumed(check, tmp_path):
    assert "2026.5 is assumed" in check(*MODEL).unchecked
    server = tmp_path / "ovms/bin/ovms"
    server.parent.mkdir(parents=True)
    server.touch(0o755)
    (tmp_path / "ovms/metadata.json").write_text('{"PROJECT_VERSION": "2025.3.0.6e2e910d"}')
    installed = check(*MODEL, program="ovms", env={"PATH": str(server.parent)})
    assert "OVMS 2025.3.0.6e2e910d (installed)" in installed.checked
    assert "assumed" not in installed.unchecked
    assert (
        "what OVMS 2027.1 changed" in check(*MODEL, program=str(server), version="2027.1").unchecked
    )
    (tmp_path / "ovms/metadata.json").write_text('{"PROJECT_VERSION": "REPLACE_PROJECT_VERSION"}')
    assert "assumed" in check(*MODEL, program=str(server)).unchecked


@pytest.mark.parametrize(
    ("entry", "flags", "works_in", "fails_in"),
    [
        (ENTRY | {"stateful": True}, [], "2026.2", "2026.3"),
        (ENTRY | {"base_path": "repo/m/1/m.xml"}, [], "2026.3", "2026.2"),
        ({"name": "repo/llm"}, [], "2025.4", "2025.0"),
        (ENTRY, ["--port", 0], "2025.0", "2025.1"),
        (ENTRY, ["--rest_port", 8000, "--rest_workers", 169], "2026.1", "2026.2"),
        (ENTRY, ["--grpc_workers", 4], "2026.1", "2026.2"),
    ],
)
def test_rules_follow_the_release(repo, check, write_config, entry, flags, works_in, fails_in):
    write_llm(repo / "llm", "", mib=1)
    flags = [*write_config(entry), *flags]
    place = {"program": "prlimit --nofile=1024 ovms", "quota": 3}
    assert check(*flags, version=works_in, **place).status == 0
    assert check(*flags, version=fails_in, **place).status == 1


def test_a_model_without_a_device_takes_the_gpu_only_from_2026_3(check, cards):
    env = cards(GPU=(1 << 34, 1 << 32))
    assert "'m' (GPU)" in check(*MODEL, env=env).checked
    assert "'m' (CPU" in check(*MODEL, env=env, version="2026.2").checked


def test_shapes_are_keyed_by_the_mapped_name(model, check):
    mapping = model.with_name("mapping_config.json")
    mapping.write_text('{"inputs": {"x": "image"}}')
    assert check(*MODEL, "--shape", '{"image": "(2,8)"}').problems == set()
    assert "Use the name 'image'" in check(*MODEL, "--shape", '{"x": "(2,8)"}').text(
        "ovms-value-invalid"
    )
    for ignored in ('\ufeff{"inputs": {"x": "image"}}', '{"input": {"x": "image"}}', "{"):
        mapping.write_text(ignored, "utf-8")
        assert check(*MODEL, "--shape", '{"x": "(2,8)"}').problems == {"ovms-mapping-ignored"}


def test_dots_in_the_config_path_break_only_relative_base_paths(repo, check, write_config):
    path = "repo/../config.json"
    refused = check(*write_config(ENTRY, path=path))
    assert "repo/../repo/m" in refused.text("ovms-value-invalid")
    assert check(*write_config(ENTRY | {"base_path": str(repo / "m")}, path=path)).status == 0


def test_without_base_path_a_classic_model_is_in_the_configs_own_folder(check, write_config):
    assert check(*write_config({"name": "any"}, path="repo/m/config.json")).problems == set()
    beside = check(*write_config({"name": "m"}, path="repo/config.json"))
    assert '"base_path": "m"' in beside.text("ovms-model-broken")


@pytest.mark.parametrize(("version", "status"), [("7", 1), ("10", 0), ("11", 0), ("", 1)])
def test_ir_versions(model, check, version, status):
    model.write_text(model.read_text().replace('version="11"', f'version="{version}"'))
    assert check(*MODEL).status == status


@pytest.mark.parametrize("config_path", ["repo/config.json", "/models/repo/config.json"])
def test_container_paths_are_followed(check, write_config, config_path):
    base_path = "/models/repo/m" if config_path.startswith("/") else "/models/m"
    write_config({"name": "m", "base_path": base_path}, path="repo/config.json")
    mount = (ContainerPath(PurePosixPath("/models")),)
    assert check("--config_path", config_path, "--port", 1, container_paths=mount).problems == set()


@pytest.mark.slow
def test_a_model_that_only_we_cannot_read_is_no_error(repo, check, monkeypatch):
    write_onnx(repo / "m/2/m.onnx")
    (repo / "m/2/m.onnx").write_bytes(
        (repo / "m/2/m.onnx").read_bytes().replace(b"MatMul", b"Custom")
    )
    assert check(*MODEL).problems == {"ovms-model-broken"}
    assert check(*MODEL, "--cpu_extension", "ops.so").problems == {"ovms-model-unchecked"}

    def missing():
        raise MissingExtraError.of(ImportError(name="openvino"))

    monkeypatch.setattr(network, "load_openvino", missing)
    assert ' install ".[ovms]"' in check(*MODEL).text("ovms-model-unchecked")


def test_a_count_that_openvino_cuts_to_the_cpus_is_not_too_many(check):
    flags = [*MODEL, "--plugin_config", '{"INFERENCE_NUM_THREADS": "64"}']
    assert check(*flags).problems == set()
    assert "4 threads" in check(*flags, quota=2).text("ovms-threads-oversubscribed")


@pytest.mark.parametrize("name", ["subconfig.json", "config.json"])
def test_a_model_that_two_graphs_share_is_counted_once(repo, model, check, write_config, name):
    write_ir(model, sized(600))
    for graph in ("a", "b"):
        (repo / graph).mkdir()
        (repo / graph / "graph.pbtxt").write_text('node { calculator: "OVMSOVCalculator" }')
        write_config(ENTRY | {"base_path": str(repo / "m")}, path=f"repo/{graph}/{name}")
    flags = write_config({"name": "repo/a"}, {"name": "repo/b"})
    assert check(*flags, memory_limit=1 << 30).status == 0
    assert check(*flags, memory_limit=1 << 29).problems == {"ovms-memory-exceeded"}
