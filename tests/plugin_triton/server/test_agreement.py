"""`check` beside the real tritonserver, on the same configs, flags and folders.

The wheel has no native backend. A Python-based backend under each native backend's name stands
in, so that Triton itself still chooses the backend and the number of instances.
"""

import contextlib
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import thread_masks, wait_for
from harness.triton import TritonExited, running_triton
from servepin import CpuSet, ServepinError, read_machine
from servepin.hooks import Launch
from servepin_triton import plugin
from servepin_triton.config.host_policy import triton_cores
from servepin_triton.launch.deployment import Deployment
from servepin_triton.launch.native_backends import native_backend
from servepin_triton.launch.native_pools import planned_threads
from tests.plugin_triton import models
from tests.plugin_triton.host import stock_python
from tests.plugin_triton.models import group, parameter

pytestmark = pytest.mark.slow
STAND_INS = dict.fromkeys(
    ["onnxruntime", "openvino", "pytorch", "tensorflow"], models.SCRIPTS / "idle.py"
)
FLAGS = ["--host-policy=one,cpu-cores=1-1", "--host-policy=far,cpu-cores=4000-4001"]
FLAGS += ["--host-policy=bare,cpu-cores=1", "--exit-on-error=false"]
# How a config names its backend, and the model file that lies in each version folder.
BACKENDS = [
    ('backend: "python"', "model.py"),
    ("", "model.py"),
    ('platform: "onnxruntime_onnx"', "model.onnx"),
    ("", "model.onnx"),
    ('default_model_filename: "model.xml"', "model.xml"),
    ("", "model.pt"),
    ('platform: "tensorflow_graphdef"', "model.graphdef"),
] * 2 + [("", "weights.bin")]
GROUP_FIELDS = [
    ["", "", "count: 1", "count: 0x2", "count: 0", "count: -1"],
    ["", "kind: KIND_CPU", "kind: 2", "kind: KIND_AUTO", "kind: KIND_MODEL"] * 6
    + ["kind: KIND_GPU", "gpus: [0]", "kind: kind_cpu"],
    [""] * 20 + ['host_policy: "one"'] * 8 + ['host_policy: "far"', "host_policy: 'bare'"],
    [""] * 5 + ["passive: true"],
]
VERSIONS = [["1"], ["1"], ["1", "3"], ["2", "10"], ["1", "01", "old"]] * 3 + [["01"]]
VERSION_POLICIES = [""] * 6 + [
    "version_policy { all {} }",
    "version_policy: { latest { num_versions: 2 } }",
    "version_policy { specific { versions: [1, 2] } }",
]
SYNTAX = ["instance_group {{ {} }}", "instance_group: [{{ {} }}];", "instance_group <{}> # é\n"]


def write_varied_model(folder, choose):
    stated, file = choose(BACKENDS)
    groups = [" ".join(map(choose, GROUP_FIELDS)) for _ in range(choose([0, 1, 1, 1, 2]))]
    lines = [stated, choose(VERSION_POLICIES), *(choose(SYNTAX).format(each) for each in groups)]
    lines += [
        choose([""] * 12 + [f'name: "{folder.name}"'] * 12 + ['name: "other"']),
        models.X_TO_Y,
    ]
    for version in choose(VERSIONS):
        (folder / version).mkdir(parents=True)
        shutil.copy(models.SCRIPTS / "idle.py", folder / version / file)
    (folder / "config.pbtxt").write_bytes(choose(["\n", "\r\n", " "]).join(lines).encode())


def launch_of(repository, *flags, cpus=None):
    machine = read_machine()
    machine = machine._replace(limits=machine.limits._replace(cpus=cpus or machine.limits.cpus))
    return Launch(("tritonserver", f"--model-repository={repository}", *flags), {}, machine)


def errors_in(launch):
    return [each for each in plugin.servepin_check(launch).findings if each.severity == "error"]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(1, 9))]
)
def test_check_and_triton_agree_on_varied_configs(tmp_path, two_cpus, seed):
    repository, choose = tmp_path / "models", random.Random(seed).choice
    names = [f"m{number}" for number in range(24)]
    for name in names:
        write_varied_model(repository / name, choose)
    flags, loaded = [*FLAGS, "--disable-auto-complete-config"], 0
    # In a checkout's environment, `import model` finds the drop-in and not a stand-in.
    env = {"CUDA_VISIBLE_DEVICES": "", "PATH": stock_python(tmp_path / "python")}
    with running_triton(repository, *flags, env=env, python_backends=STAND_INS) as server:
        for name in names:
            only = [*flags, "--model-control-mode=explicit", f"--load-model={name}"]
            launch = launch_of(repository, *only).with_env(env)
            status, config = server.call(f"models/{name}/config")
            text = (repository / name / "config.pbtxt").read_text()
            assert (errors_in(launch) == []) == (status == 200), (text, errors_in(launch), config)
            if status == 200:
                groups = Deployment(launch).loaded_groups()
                assert {each.model.backend for each in groups} == {config["backend"]}, text
                assert sum(each.instances for each in groups) == len(server.stubs(name)), text
                loaded += 1
    assert len(names) / 3 < loaded < len(names)


def test_check_and_the_instances_agree_on_thread_counts(host):
    choose, flags = random.Random(0).choice, ["--host-policy=both,cpu-cores=0-1"]
    flags += ["--host-policy=zero,cpu-cores=0-0", "--host-policy=one,cpu-cores=1-1"]
    counts = set()
    for number in range(5):
        config = group(choose([1, 1, 2]), choose([None, "both", "both", "one"]))
        config += choose(["", "", parameter("servepin_cores", 1)])
        name = f"threads{number}"
        assert host.add_reporter(name, config) is None
        only = [*flags, "--model-control-mode=explicit", f"--load-model={name}"]
        deployment = Deployment(launch_of(host.repository, *only, cpus=CpuSet([0, 1])))
        [planned] = planned_threads(deployment, deployment.loaded_groups()).values()
        wait_for(lambda: set(host.ask(name)["pools"]) == set(planned), 30, config)  # noqa: B023
        counts |= set(planned)
        host.unload(name)
    assert counts == {1, 2}


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "pytorch"])
def test_default_pools_under_a_mask_are_those_of_the_real_runtimes(
    triton, files, two_cpus, backend
):
    triton.add(group(1), backend)
    launch = launch_of(triton.repository, cpus=CpuSet([0]))
    [loaded] = Deployment(launch).loaded_groups()
    probe = [sys.executable, Path(__file__).with_name("default_pool.py"), backend, files["onnx"]]
    done = subprocess.run(["taskset", "-c", "0", *probe], capture_output=True, check=True)
    assert native_backend(loaded.model).default_threads(launch.machine)[0] == int(done.stdout)


BROKEN_CONFIGS = {
    "unclosed": models.CLEAN_CONFIG + "dynamic_batching {",
    "twice": models.CLEAN_CONFIG + 'backend: "python"',
    "no-colon": models.CLEAN_CONFIG + "max_batch_size 0",
}


def test_check_refuses_the_files_that_triton_refuses(host, tmp_path):
    broken = {name: text.encode() for name, text in BROKEN_CONFIGS.items()}
    for name, data in (models.SAVED_CONFIGS | broken).items():
        for repository in (tmp_path / name, host.repository):
            folder = models.write_model(repository, name, "", script="idle")
            (folder / "config.pbtxt").write_bytes(data)
        codes = {finding.code for finding in errors_in(launch_of(tmp_path / name))}
        assert ("triton-config-refused" in codes) == (host.load(name) is not None), name
        assert ("triton-config-cut-short" in codes) == (name == "cr")
    assert host.server.call("models/cr/config")[1]["input"] == []


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--exit-on-error=false",
        "--load-model=m",
        "--model-control-mode=explicit --load-model=m",
        "--model-control-mode=explicit --load-model=absent",
        "--model-control-mode=explicit --load-model=m --load-model=*",
    ],
)
@pytest.mark.extended
def test_check_foresees_whether_the_server_starts_beside_a_hidden_folder(tmp_path, flags):
    repository = models.write_model(tmp_path / "models", "m", models.X_TO_Y, script="idle").parent
    (repository / ".ipynb_checkpoints").mkdir()
    started = False
    with contextlib.suppress(TritonExited), running_triton(repository, *flags.split()):
        started = True
    assert started == (errors_in(launch_of(repository, *flags.split())) == [])


def test_cpu_cores_are_read_as_triton_reads_them(tmp_path, cgroup, two_cpus):
    values = ["1-1", "0,1-1", "1,0-0", "0-0,1", "1", "1-9x", "1-0", "0-0,", "a-1", "0,1,1-1", "-1"]
    for number in range(len(values)):
        config = models.X_TO_Y + group(1, f"p{number}")
        models.write_model(tmp_path / "models", f"m{number}", config, script="idle")
    flags = [f"--host-policy=p{number},cpu-cores={value}" for number, value in enumerate(values)]
    flags += ["--exit-on-error=false", "--disable-auto-complete-config"]
    with running_triton(tmp_path / "models", *flags, prefix=cgroup(cpus="0-1").prefix) as server:
        for number, value in enumerate(values):
            ours = CpuSet()
            with contextlib.suppress(ServepinError):
                ours = triton_cores(value) & CpuSet([0, 1])
            masks = [thread_masks(pid) for pid in server.stubs(f"m{number}")]
            assert masks == ([{str(ours)}] if ours else []), value
