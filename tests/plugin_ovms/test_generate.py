import json
import os
import subprocess

import pytest

from harness.ovms.measure import GENERATOR
from harness.ovms.models import sized, write_ir, write_onnx, write_tiny
from servepin_ovms.models.runtime import load_openvino
from tests.support.machines import write_machine


def fill(repo, *folders):
    for folder in folders:
        write_ir(repo / folder / "model.xml", sized(1))


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ([], {"a": 6, "b": 6}),
        (["--weight", "a=3"], {"a": 9, "b": 3}),
        (["--versions", "all"], {"a": 4, "b": 4}),
        (["--versions", "a=1"], {"a": 6, "b": 6}),
        (["--cpu-policy", "share"], {"a": 12, "b": 12}),
        (["--plugin-config", 'b={"INFERENCE_NUM_THREADS": "2"}'], {"a": 10, "b": 2}),
    ],
)
def test_the_budget_is_divided(repo, generate, flags, threads):
    fill(repo, "a/1", "a/2", "b/1")
    result = generate("--cores", 12, *flags)
    assert (result.threads, result.codes("warning")) == (threads, set())
    assert {m["plugin_config"]["ENABLE_CPU_PINNING"] for m in result.models.values()} == {"NO"}


@pytest.mark.parametrize(
    ("machine", "threads", "pinning"),
    [
        ({"cores": 8, "smt": 2}, 8, "YES"),
        ({"cores": 8, "cpuset": "2-4"}, 3, "YES"),
        ({"cores": 8, "quota": 2.4}, 2, "NO"),
        ({"cores": 8, "quota": 2.5}, 3, "NO"),
    ],
)
def test_a_lone_model_gets_the_machine(repo, generate, tmp_path, machine, threads, pinning):
    fill(repo, "a/1")
    root = write_machine(tmp_path / "machine", **machine)
    model = generate("--root", root, "--hint", "throughput").models["a"]
    assert model["nireq"] == threads
    assert model["plugin_config"] == {
        "INFERENCE_NUM_THREADS": str(threads),
        "NUM_STREAMS": str(threads),
        "ENABLE_CPU_PINNING": pinning,
    }


def test_a_gpu_model_takes_no_cores_and_no_cpu_keys(repo, generate):
    fill(repo, "a/1", "b/1")
    models = generate("--cores", 4, "--device", "b=GPU", "--hint", "b=throughput").models
    assert models["a"]["plugin_config"]["INFERENCE_NUM_THREADS"] == "4"
    assert models["b"]["plugin_config"] == {"PERFORMANCE_HINT": "THROUGHPUT"}


@pytest.mark.parametrize(
    ("flags", "planned"),
    [
        ([], [(1, 1), (1, 1)]),
        (["--cpu-policy", "share"], [(2, 1), (2, 1)]),
        (["--cpu-policy", "share", "--hint", "ir=throughput"], [(2, 2), (2, 1)]),
        (["--shape", 'ir={"x": "(1:4,8)"}', "--batch-size", "onnx=3"], [(1, 1), (1, 1)]),
    ],
)
@pytest.mark.slow
def test_openvino_reports_the_planned_threads_and_streams(repo, two_cpus, flags, planned):
    write_tiny(repo / "ir/1/model.xml")
    write_onnx(repo / "onnx/3/model.onnx")
    out = subprocess.check_output([*two_cpus, GENERATOR, repo, "--json", "--verify", *flags])
    report = json.loads(out)
    assert report["findings"] == []
    assert [(each["threads"], each["streams"]) for each in report["verified"]] == planned
    assert all(each["stage"] == "done" and each["peak_memory"] for each in report["verified"])
    core = load_openvino().Core()
    for entry, expected in zip(report["config"]["model_config_list"], planned):
        config = entry["config"]
        file = max((repo / config["name"]).glob("*/model.[xo]*"))
        compiled = core.compile_model(file, config["target_device"], config["plugin_config"])
        assert (
            tuple(map(compiled.get_property, ("INFERENCE_NUM_THREADS", "NUM_STREAMS"))) == expected
        )
        assert compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") == config["nireq"]
        assert not compiled.get_property("ENABLE_CPU_PINNING")


@pytest.mark.slow
def test_virtual_devices_compile(repo, generate):
    devices = ["AUTO", "AUTO:CPU", "HETERO:CPU", "MULTI:CPU", "BATCH:CPU(2)"]
    for index in range(len(devices)):
        write_tiny(repo / f"m{index}/1/model.xml")
    result = generate("--verify", *(f"--device=m{i}={device}" for i, device in enumerate(devices)))
    assert [each.get("error") for each in result.report["verified"]] == [None] * len(devices)


@pytest.mark.slow
def test_a_failed_verify_writes_nothing(repo, generate, tmp_path):
    write_tiny(repo / "m/1/model.xml")
    result = generate("--verify", "--shape", "(1,9)", "-o", tmp_path / "config.json")
    assert result.codes("error") == {"ovms-verify-failed"}
    assert not (tmp_path / "config.json").exists()


def test_a_config_and_a_command_for_each_node(repo, generate, tmp_path):
    fill(repo, "a/1", "b/1")
    root = write_machine(tmp_path / "machine", nodes=2, cores=4, smt=2, cpuset="0-5,8-13")
    flags = ["--root", root, "--per-node", "-o", repo / "config.json", "--container-path", "/m x"]
    assert generate(*flags, as_json=False).out.splitlines() == [
        "taskset -c 0-3 ovms --config_path '/m x/config.node0.json' --port 9000 --rest_port 8000 "
        "--grpc_max_threads 32 --rest_workers 4",
        "taskset -c 4-5 ovms --config_path '/m x/config.node1.json' --port 9001 --rest_port 8001 "
        "--grpc_max_threads 16 --rest_workers 2",
    ]
    for node, threads in enumerate("21"):
        config = json.loads((repo / f"config.node{node}.json").read_text())
        first = config["model_config_list"][0]["config"]
        assert first["base_path"] == "/m x/a"
        assert first["plugin_config"]["INFERENCE_NUM_THREADS"] == threads


def test_layouts_of_a_repository(repo, generate):
    fill(repo, "plain/1", "plain/10", "3d-unet/1", "org/nested/2", ".git/1")
    for folder in ("flat", "beside/1"):
        for name in ("detokenizer", "model", "tokenizer"):
            write_ir(repo / folder / f"openvino_{name}.xml", sized(1))
    (repo / "notes").mkdir()
    (repo / "labels.xml").write_text("<labels/>")
    result = generate("--cores", 8, "--container-path", "/models")
    assert {name: model["base_path"] for name, model in result.models.items()} == {
        "3d-unet": "/models/3d-unet",
        "beside": "/models/beside/1/openvino_model.xml",
        "flat": "/models/flat/openvino_model.xml",
        "org/nested": "/models/org/nested",
        "plain": "/models/plain",
    }
    assert result.codes("warning") == {"ovms-single-file-path", "ovms-folder-skipped"}
    fill(repo, "beside/2")
    assert generate("--versions", "all").codes("error") == {"ovms-model-ambiguous"}


LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1048576\n"
BOMB = '<!DOCTYPE net [<!ENTITY a "x"><!ENTITY b "&a;&a;&a;">]><net><layer name="&b;"/></net>'
DAMAGE = {
    "cut-xml": ("1/model.xml", lambda path: os.truncate(path, 150), "cut short"),
    "short-bin": ("1/model.bin", lambda path: os.truncate(path, 5000), "has 5,000 bytes"),
    "no-bin": ("1/model.bin", os.unlink, "missing"),
    "lfs-xml": ("1/model.xml", lambda path: path.write_text(LFS), "git lfs pull"),
    "lfs-bin": ("1/model.bin", lambda path: path.write_text(LFS), "git lfs pull"),
    "empty-version": ("2", os.mkdir, "no model file"),
    "zero-padded": ("2", lambda path: path.with_name("02").mkdir(), "does not exist"),
    "bomb": ("1/model.xml", lambda path: path.write_text(BOMB), "DOCTYPE"),
    "huge": ("1/model.xml", lambda path: os.truncate(path, 1 << 33), "limit of 67,108,864"),
    "deep": ("1/model.xml", lambda path: path.write_text("<net>" * 99999), "nests deeper"),
    "pipe": ("1/model.xml", lambda path: path.unlink() or os.mkfifo(path), "not a regular"),
    "onnx": ("2/m.onnx", lambda p: write_onnx(p) or os.truncate(p, 99), "cannot read"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_broken_file_is_named_and_the_old_config_stays(repo, generate, tmp_path, damage):
    name, spoil, said = DAMAGE[damage]
    fill(repo, "m/1")
    spoil(repo / "m" / name)
    (tmp_path / "config.json").write_text("old")
    result = generate("-o", tmp_path / "config.json")
    assert (result.status, result.report["config"]) == (1, None)
    assert str(repo / "m" / name) in result.text("ovms-model-broken")
    assert said in result.text("ovms-model-broken")
    assert (tmp_path / "config.json").read_text() == "old"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x", "image"])
def test_a_shape_is_written_under_the_mapped_name(repo, generate, name):
    write_tiny(repo / "m/1/model.xml")
    (repo / "m/1/mapping_config.json").write_text('{"inputs": {"x": "image"}}')
    assert generate("--shape", json.dumps({name: "(4,8)"})).models["m"]["shape"] == {
        "image": "(4,8)"
    }
    unfit = generate("--shape", json.dumps({name: "(4,9)"}), "--verify")
    assert unfit.codes("error") == {"ovms-verify-failed"}  # so the shape reached the input


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--device", "gpu"], "Write GPU"),
        (["--device", "nobody=GPU"], "Use one of: m"),
        (["--shape", "1x3"], "--shape cannot be"),
        (["--weight", "nan"], "cannot be 'nan'"),
        (["--cores", "99999999999"], "1 to 8192"),
        (["--server-version", "latest"], "not a version"),
        (["--update"], "Add -o"),
        (["-o", "/dev/null"], "not a regular file"),
        (["-o", "/no/such/folder/config.json"], "Cannot write"),
        (["--device-limits", "/no/such/file"], "Cannot read"),
    ],
)
def test_wrong_usage(repo, generate, flags, said):
    fill(repo, "m/1")
    result = generate(*flags)
    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_an_empty_repository_is_wrong_usage(generate):
    result = generate()
    assert result.status == 2
    assert "holds no model" in result.err
