"""Following a finding's fix leaves a launch without errors or warnings.

Each test is named after the code whose fix it follows, and takes values from the fix's own text.
"""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import PurePosixPath

import pytest

from harness.ovms.measure import GENERATOR
from harness.ovms.models import GIB, MIB, sized, weight, write_ir, write_llm, write_tiny
from servepin.hooks import ContainerPath
from servepin_ovms import plugin
from tests.support.machines import write_machine

MODEL = ["--model_name", "m", "--model_path", "repo/m", "--port", "9000"]
GRAPH = ["--model_name", "llm", "--model_path", "repo/llm", "--port", "9000"]
GPU = ["--target_device", "GPU"]
F32 = ["--plugin_config", '{"INFERENCE_PRECISION_HINT": "f32"}']
ENTRY = {"name": "m", "base_path": "repo/m"}
OTHER = {"name": "other", "base_path": "repo/other"}


def test_no_code_is_left_out():
    followed = {name[5:].split("__")[0] for name in globals() if name.startswith("test_ovms_")}
    assert {name.replace("_", "-") for name in followed} == set(plugin.servepin_explain())


@pytest.fixture
def advice(request):
    """`advice(result, pattern)` gives the pattern's group in the fix of this test's finding."""
    code = request.function.__name__[5:].split("__")[0].replace("_", "-")

    def read(result, pattern):
        fix = result.finding(code)["fix"]
        found = re.search(pattern, fix)
        assert found, fix
        return found[found.re.groups and 1]

    return read


@pytest.fixture(autouse=True)
def model(repo):
    return write_ir(repo / "m/1/m.xml", sized(1))


@pytest.fixture
def other(repo):
    return write_ir(repo / "other/1/m.xml", sized(1))


@pytest.fixture
def root(tmp_path):
    """The generator's flags for the machine on which `check` runs by default."""
    return "--root", write_machine(tmp_path / "target")


@pytest.fixture
def serve_generated(generate, check, root, tmp_path):
    """Generates config.json, checks a launch of it, and gives the problems of both."""

    def run(*flags, **machine):
        made = generate("-o", tmp_path / "config.json", *root, *flags)
        return (
            made.problems | check("--config_path", "config.json", "--port", 1, **machine).problems
        )

    return run


def passing(**plugin_config):
    return ["--plugin_config", json.dumps(plugin_config)]


# Flags


@pytest.mark.parametrize("flags", [["--rest_workers", 4], ["--metrics_enable"]])
def test_ovms_flag_invalid(check, advice, flags):
    added = advice(check(*MODEL, *flags), r"Add (.*)\.").split()
    assert not check(*MODEL, *flags, *added).problems


@pytest.mark.parametrize(
    "flags", [[*GRAPH, "--nireq", "4"], [*GRAPH, "--task", "rerank", "--nireq", "4"]]
)
def test_ovms_flag_invalid__for_a_graph(repo, check, advice, flags):
    write_llm(repo / "llm", "", mib=1)
    assert not check(*flags[: flags.index(advice(check(*flags), r"Remove (--\w+)"))]).problems


def test_ovms_no_port(check, advice):
    assert not check(*MODEL[:4], *advice(check(*MODEL[:4]), r"Add (\S+ \d+)").split()).problems


def test_ovms_grpc_workers(check, advice):
    flags = advice(check(*MODEL, "--grpc_workers", 9), r"Pass (.*)\.").split()
    assert not check(*MODEL, *flags).problems


def test_ovms_rest_workers(check, advice):
    flags = [*MODEL, "--rest_port", 8000, "--rest_workers", 500]
    refused = check(*flags)
    assert not check(*flags, *advice(refused, r"Pass (\S+ \d+)").split()).problems
    limit = advice(refused, r"ulimit -n (\d+)")
    assert not check(*flags, program=f"prlimit --nofile={limit} ovms").problems


def test_ovms_workers_sized(launch, check):
    flags = [*MODEL, "--rest_port", 8000, "--target_device", "CPU"]
    (note,) = [
        f for f in plugin.servepin_mend(launch(*flags, quota=2)).findings if "ovms" in f.code
    ]
    own = shlex.split(note.message.partition(": ")[2][:-1].replace(", --", " --"))
    assert not check(*flags, *own, quota=2).problems
    assert plugin.servepin_mend(launch(*flags, *own, quota=2)).command[-len(own) :] == tuple(own)


# Files


def test_ovms_config_invalid(check, advice, write_config):
    advice(check(*write_config(ENTRY | {"_comment": "x"})), "remove it")
    assert not check(*write_config(ENTRY)).problems


@pytest.mark.parametrize("name", ["config.json", "repo/llm/graph.pbtxt"])
def test_ovms_config_encoding(repo, check, advice, write_config, tmp_path, name):
    write_llm(repo / "llm", "", mib=1)
    flags, file = write_config({"name": "repo/llm"}), tmp_path / name
    file.write_text(text := file.read_text(), "utf-16")
    file.write_text(text, advice(check(*flags), r"Save it as (\S+)"))
    assert not check(*flags).problems


def test_ovms_mapping_ignored(model, check, advice):
    (file := model.with_name("mapping_config.json")).write_text('{"x": "image"}')
    file.write_text(advice(check(*MODEL), r"\{.*\}").replace("own name", "x"))
    assert not check(*MODEL, "--shape", '{"new name": "(2,8)"}').problems


def test_ovms_model_broken(repo, model, check, advice):
    model.parent.rename(repo / "m/latest")
    (repo / "m/latest").rename(advice(check(*MODEL), r"files in (.*)\."))
    assert not check(*MODEL).problems


def test_ovms_model_broken__without_base_path(check, advice, write_config):
    flags = write_config({"name": "m"}, path="repo/config.json")
    added = json.loads("{" + advice(check(*flags), "Add (.*) to") + "}")
    assert not check(*write_config({"name": "m", **added}, path="repo/config.json")).problems


def test_ovms_model_unchecked(repo, check, advice):
    flags = [*MODEL, "--model_path", "/no/such/mount/m"]
    advice(check(*flags), "--container-path")
    mounts = (ContainerPath(PurePosixPath("/no/such/mount"), repo),)
    assert not check(*flags, container_paths=mounts).problems


def test_ovms_model_ambiguous(model, check, advice):
    write_ir(model.with_name("openvino_tokenizer.xml"), sized(1))
    advice(check(*MODEL), "set base_path to the file")
    assert not check(*MODEL, "--model_path", model).problems


def test_ovms_version_absent(repo, check, advice):
    flags = [*MODEL, "--model_version_policy", '{"specific": {"versions": [1, 2]}}']
    flags += passing(INFERENCE_NUM_THREADS="2", ENABLE_CPU_PINNING="NO")
    advice(check(*flags), "Add them")
    shutil.copytree(repo / "m/1", repo / "m/2")
    assert not check(*flags).problems


def test_ovms_name_repeated(check, advice, write_config):
    advice(check(*write_config(ENTRY, ENTRY)), "remove the second")
    assert not check(*write_config(ENTRY)).problems


def test_ovms_graph_setting_ignored(repo, check, advice, cards, write_config):
    write_llm(repo / "llm", "", mib=1)
    ignored = check(*write_config({"name": "repo/llm", "target_device": "NPU"}))
    assert advice(ignored, r"Move it to (.*)\.") == str(repo / "llm/graph.pbtxt")
    write_llm(repo / "llm", 'device: "NPU"', mib=1)
    moved = check(*write_config({"name": "repo/llm"}), env=cards(NPU=(8 * GIB,)))
    assert (moved.problems, "(NPU)" in moved.checked) == (set(), True)


# Settings


def test_ovms_device_invalid(check, advice):
    flags = [*MODEL, *passing(NUM_STREAMS="1"), "--target_device"]
    assert not check(*flags, advice(check(*flags, "auto: cpu"), r"Write (\S+):")).problems


@pytest.mark.parametrize(
    "old", [{"CPU_THREADS_NUM": "2"}, {"CPU_THROUGHPUT_STREAMS": "CPU_THROUGHPUT_AUTO"}]
)
def test_ovms_key_legacy(check, advice, old):
    new = advice(check(*MODEL, *passing(**old)), r"Write (.*)\.")
    assert not check(*MODEL, "--plugin_config", f"{{{new}}}").problems


@pytest.mark.parametrize("key", ["num_streams", "INFERENCE_NUM_THREAD", "CPU_THREADS_NUM"])
def test_ovms_key_unsupported(check, advice, key):
    new = advice(check(*MODEL, *passing(**{key: 2})), r"Write (\w+)")
    assert not check(*MODEL, *passing(**{new: 2})).problems


def test_ovms_key_unsupported__affinity(check, advice):
    new = advice(check(*MODEL, *passing(AFFINITY="NUMA")), r"with (.*) or")
    assert not check(*MODEL, "--plugin_config", f"{{{new}}}").problems


@pytest.mark.parametrize(
    "key", ["INFERENCE_PRECISION_HINT", "PERFORMANCE_HINT", "SCHEDULING_CORE_TYPE"]
)
def test_ovms_value_invalid(check, advice, key):
    offered = advice(check(*MODEL, *passing(**{key: "fp32"})), r"Give (.*?)(?:, in capitals)?\.")
    for value in re.split(", | or ", offered):
        assert not check(*MODEL, *passing(**{key: value})).problems


def test_ovms_value_invalid__path(check, advice, write_config, tmp_path):
    advice(check(*write_config(ENTRY, path="repo/../c.json")), "absolute path of --config_path")
    assert not check("--config_path", tmp_path / "c.json", "--port", 1).problems


def test_ovms_batch_ignored(check, advice):
    advice(check(*MODEL, "--shape", "(1,8)", "--batch_size", 4), "in the shape, and remove")
    assert not check(*MODEL, "--shape", "(4,8)").problems


def test_ovms_cpu_reservation(check, advice):
    given = {"ENABLE_CPU_RESERVATION": "YES", "NUM_STREAMS": "2"}
    del given[advice(check(*MODEL, *passing(**given)), r"Remove (\w+)")]
    assert not check(*MODEL, *passing(**given)).problems


def test_ovms_npu_dynamic_shape(model, check, advice, cards):
    write_ir(model, sized(1), input_shape="?,8")
    flags, env = [*MODEL, "--target_device", "NPU"], cards(NPU=(8 * GIB,))
    shape = advice(check(*flags, env=env), r"x (\(.*\))").replace("-1", "1")
    assert not check(*flags, "--shape", shape, env=env).problems


# Threads


def test_ovms_threads_oversubscribed(other, check, advice, write_config, serve_generated):
    flags = advice(check(*write_config(ENTRY, OTHER)), r"with (.*)\.").split()
    assert not serve_generated(*flags)


def test_ovms_threads_oversubscribed__one_model(check, advice):
    flags = [*MODEL, *passing(PERFORMANCE_HINT="THROUGHPUT")]
    followed = check(*flags, *shlex.split(advice(check(*flags, quota=2), "Pass (.*)")), quota=2)
    assert (followed.problems, "up to 2 threads" in followed.checked) == (set(), True)


def test_ovms_threads_oversubscribed__a_task(repo, check, advice):
    write_llm(repo / "llm", "", mib=1)
    flags = [*GRAPH, "--task", "embeddings", "--num_streams", 2]
    added = shlex.split(advice(check(*flags, quota=2), "Pass (.*)"))
    assert not check(*flags, *added, quota=2).problems


def test_ovms_threads_oversubscribed__a_graph(repo, check, advice):
    write_llm(repo / "llm", r"""plugin_config: '{"CACHE_DIR": "/it\'s"}'""", mib=1)
    write_llm(repo / "llm", advice(check(*GRAPH, quota=2), "set (plugin_config.*)"), mib=1)
    assert not check(*GRAPH, quota=2).problems


def test_ovms_pinning_collides(other, check, advice, write_config):
    def config(**added):
        passed = {"plugin_config": {"INFERENCE_NUM_THREADS": "2", **added}}
        return write_config(ENTRY | passed, OTHER | passed)

    added = json.loads("{" + advice(check(*config()), "Set (.*) in the") + "}")
    assert not check(*config(**added)).problems


def test_ovms_copies_of_one_model(check, advice, write_config):
    copies = check(
        *write_config(*[ENTRY | {"name": f"p{n}", "nireq": 4} for n in range(4)]), cores=8
    )
    entry = ENTRY | {"name": advice(copies, "keep only '(.*?)'")}
    merged = check(
        *write_config(entry | {"plugin_config": json.loads(advice(copies, r"\{.*\}"))}), cores=8
    )
    assert (merged.problems, "8 threads in 4 streams" in merged.checked) == (set(), True)


def test_ovms_streams_idle(check, advice):
    flags = [*MODEL, *passing(NUM_STREAMS="4"), "--nireq"]
    assert not check(*flags, advice(check(*flags, 2), r"nireq to (\d+)")).problems


def test_ovms_auto_unplanned(check, advice, cards):
    flags, env = [*MODEL, "--target_device"], cards(GPU=(8 * GIB, GIB))
    device = advice(check(*flags, "AUTO", env=env), r"as in (.*)\.")
    assert check(*flags, device, env=env).report["findings"] == []


# Memory


def test_ovms_memory_exceeded(repo, check, advice, cards):
    write_llm(repo / "llm", 'device: "GPU" cache_size: 64')
    env = cards(GPU=(6 * GIB, 4 * GIB))
    size = advice(check(*GRAPH, env=env), r"cache_size of 'llm' to (\d+)")
    write_llm(repo / "llm", f'device: "GPU" cache_size: {size}')
    assert not check(*GRAPH, env=env).problems


def test_ovms_memory_exceeded__on_the_host(repo, check, advice):
    write_llm(repo / "llm", "cache_size: 64")
    size = advice(check(*GRAPH, memory_limit=8 * GIB), r"cache_size of 'llm' to (\d+)")
    write_llm(repo / "llm", f"cache_size: {size}")
    assert not check(*GRAPH, memory_limit=8 * GIB).problems


def test_ovms_memory_may_not_fit(model, check, advice, cards):
    write_ir(model, *[sized(100)] * 12)
    env = cards(GPU=(2 * GIB, GIB), GPU_1=(8 * GIB, GIB))
    device = advice(check(*MODEL, *GPU, *F32, env=env), r"move 'm' to (\S+)")
    assert not check(*MODEL, "--target_device", device, *F32, env=env).problems


def test_ovms_buffer_too_large(model, check, advice, cards):
    write_ir(model, sized(100))
    env = cards(GPU=(2 * GIB, 60 * MIB))
    refused = check(*MODEL, *GPU, env=env)
    lifted = "{" + advice(refused, r'set (".*") \(') + "}"
    assert not check(*MODEL, *GPU, "--plugin_config", lifted, env=env).problems
    write_ir(model, weight("u" + advice(refused, r"int(\d) weights"), 100, MIB // 2))
    assert not check(*MODEL, *GPU, env=env).problems


def test_ovms_buffer_may_not_fit(model, check, advice, cards):
    write_ir(model, sized(100))
    env = cards(GPU=(2 * GIB, 150 * MIB))
    bits = advice(check(*MODEL, *GPU, *F32, env=env), r"int(\d) weights")
    write_ir(model, weight(f"u{bits}", 100, MIB // 2))
    assert not check(*MODEL, *GPU, *F32, env=env).problems


def test_ovms_auto_falls_back(model, check, advice, cards):
    write_ir(model, *[sized(500)] * 6)
    flags, env = [*MODEL, "--target_device"], cards(GPU=(2 * GIB, GIB))
    device = advice(check(*flags, "AUTO:GPU,CPU", env=env), r"name (\S+) at once")
    assert not check(*flags, device, env=env).problems


def test_ovms_limit_unchecked(check, advice, cards):
    variable = advice(check(*MODEL, *GPU), r"SERVEPIN_\w+")
    (file,) = cards(GPU=(8 * GIB, GIB)).values()
    assert check(*MODEL, *GPU, env={variable: file}).report["findings"] == []


def test_ovms_driver_suspect(check, advice, cards):
    advice(check(*MODEL, *GPU, env=cards(GPU=(255012864, 127506432))), "Resizable BAR")
    assert not check(*MODEL, *GPU, env=cards(GPU=(16225243136, 4294959104))).problems


def test_ovms_reload_may_not_fit(model, other, generate, check, advice, tmp_path):
    write_ir(model, sized(200))
    machine = {"memory_limit": 1000 * MIB}
    flags = ["-o", tmp_path / "config.json", "--root", write_machine(tmp_path / "small", **machine)]
    generate(*flags, "--weight", "m=3")
    advice(generate(*flags, "--update", "--rebalance"), "Restart the server")
    assert not check("--config_path", "config.json", "--port", 1, **machine).problems


# The generator


def test_ovms_folder_skipped(repo, generate, advice, serve_generated):
    (repo / "new").mkdir()
    write_ir(advice(generate("--cores", 4), r"files in (.*)\.") + "/m.xml", sized(1))
    assert not serve_generated()


def test_ovms_single_file_path(repo, generate, advice, serve_generated):
    write_ir(repo / "flat/openvino_model.xml", sized(1))
    folder = repo / advice(generate("--cores", 4), r"NAME/\d").replace("NAME", "flat")
    (repo / "flat").rename(repo / "moved")
    shutil.move(repo / "moved", folder)
    assert not serve_generated(version="2025.0")


def test_ovms_path_changed(generate, advice, root, tmp_path):
    flags, mount = ["-o", tmp_path / "config.json", *root], "/no/such/mount"
    generate(*flags, "--container-path", mount)
    flag = advice(generate(*flags, "--update"), r"pass (\S+)\.")
    again = generate(*flags, "--update", flag, mount)
    assert (again.problems, again.models["m"]["base_path"]) == (set(), f"{mount}/m")


def test_ovms_entries_dropped(generate, advice, write_config, serve_generated, tmp_path):
    write_ir(tmp_path / "own/1/m.xml", sized(1))
    write_config({"name": "own", "base_path": "own", "plugin_config": {"INFERENCE_NUM_THREADS": 1}})
    replaced = generate("-o", file := tmp_path / "config.json", "--cores", 4)
    shutil.copy(advice(replaced, r"copy (\S+) back"), file)
    assert not serve_generated(advice(replaced, r"with (--\w+)"))
    assert '"own"' in file.read_text()


def test_ovms_weight_unused(other, generate, advice, serve_generated, root, tmp_path):
    serve_generated()
    flags = ["--update", "--weight", "m=3"]
    added = advice(generate("-o", tmp_path / "config.json", *root, *flags), r"Add (.*)\.")
    assert not serve_generated(*flags, added)
    assert '"INFERENCE_NUM_THREADS": "3"' in (tmp_path / "config.json").read_text()


def test_ovms_graph_threads(repo, generate, advice, root, serve_generated):
    write_llm(repo / "llm", "", mib=1)
    write_llm(repo / "llm", advice(generate(*root), "set (plugin_config.*)"), mib=1)
    assert not serve_generated()


def test_ovms_idle_unloading_assumed(generate, check, write_config, other, root, tmp_path):
    flags = write_config(ENTRY | {"group_name": "a"}, OTHER)
    result = generate("-o", tmp_path / "config.json", "--update", *root, as_json=False)
    (flag,) = re.findall(r"Start the server with (\S+) above 0", result.err)
    assert not check(*flags, flag, 1).problems


def test_ovms_several_nodes(generate, check, advice, tmp_path):
    flags = ["-o", tmp_path / "c.json", "--root", write_machine(tmp_path / "two", nodes=2)]
    split = generate(*flags, advice(generate(*flags), r"Add (\S+),"))
    assert (split.report["findings"], len(split.report["nodes"])) == ([], 2)
    for node in split.report["nodes"]:
        assert not check(program=shlex.join(node["command"]), nodes=2).problems


@pytest.mark.slow
def test_ovms_verify_failed(model, generate, advice):
    write_tiny(model)
    advice(generate("--verify", "--shape", "(1,9)"), "Change its settings")
    assert not generate("--verify", "--shape", "(2,8)").problems


@pytest.mark.slow
def test_ovms_verify_not_run(model, generate, advice):
    write_tiny(model, shape=(1, -1))
    flag = advice(generate("--verify"), r"real (--\w+)")
    assert not generate("--verify", flag, "(1,8)").problems


@pytest.mark.slow
def test_ovms_verify_differs(repo, model, generate, advice, two_cpus):
    write_tiny(model)
    advice(generate("--verify", "--cores", 4096), "on the machine that the config is for")
    there = subprocess.check_output([*two_cpus, GENERATOR, repo, "--json", "--verify", "--cores=2"])
    assert {finding["severity"] for finding in json.loads(there)["findings"]} <= {"note"}
