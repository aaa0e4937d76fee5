"""Which models Triton would load, with which backend and how many instances."""

from pathlib import PurePosixPath

import pytest

from servepin.hooks import ContainerPath
from servepin_triton.launch import gpus
from servepin_triton.launch.deployment import Deployment
from tests.plugin_triton.models import group, parameter

EXPLICIT = "--model-control-mode=explicit"


def ensemble(*steps):
    listed = ", ".join(f'{{ model_name: "{step}" model_version: -1 }}' for step in steps)
    return f'platform: "ensemble" ensemble_scheduling {{ step [{listed}] }}'


@pytest.mark.parametrize(
    ("config", "file", "backend", "instances"),
    [
        ('platform: "libtorch"', "", "pytorch", 1),
        ('platform: "pytorch_libtorch"', "", "pytorch", 1),
        ('platform: "torch_aoti"', "", "pytorch", 1),
        ('default_model_filename: "model.pt2"', "", "pytorch", 1),
        ("", "model.pt2", "pytorch", 1),
        ('platform: "tensorflow_savedmodel"', "", "tensorflow", 2),
        ("", "model.graphdef", "tensorflow", 2),
        ("", "model.onnx", "onnxruntime", 2),
        ("", "model.xml", "openvino", 1),
    ],
)
def test_each_way_to_name_a_backend_gets_its_pool_checked(triton, config, file, backend, instances):
    (triton.add(config, backend=None) / "1" / (file or "other")).touch()
    [loaded] = Deployment(triton.launch).loaded_groups()
    assert (loaded.model.backend, loaded.instances) == (backend, instances)
    assert f"the {backend} backend" in triton.on(quota=4).findings()["pool-oversized"].message


def test_instances_are_counted_across_models_and_versions_against_cores(triton):
    triton.add(group(2, "p"), name="a")
    (triton.add(group(1, "p") + "version_policy { all {} }", name="b") / "2").mkdir()
    assert triton.on(smt=2).with_policies("p,cpu-cores=0-3").findings() == {}
    message = triton.with_policies("p,cpu-cores=0-1,16-17").findings()["instances-exceed-cores"]
    assert "4 instances of 'a', 'b' have 2 cores" in message.message
    assert triton.with_flags(f"{EXPLICIT} --load-model=a").findings() == {}


def test_the_steps_of_an_ensemble_load_with_it(triton):
    triton.add(ensemble("inner", "a"), backend=None, name="outer")
    triton.add(ensemble("b", "outer"), backend=None, name="inner")
    for name in "abc":
        triton.add(group(9), name=name)
    findings = triton.with_flags(f"{EXPLICIT} --load-model=outer").findings()
    assert "18 instances of 'a', 'b' have 16" in findings["instances-exceed-cores"].message
    assert any("not loaded at the start (c)" in each for each in triton.report().unchecked)


@pytest.mark.parametrize(
    ("flags", "severity"),
    [
        ("", "error"),
        ("--model-control-mode=poll", "error"),
        (f"{EXPLICIT} --load-model='*'", "error"),
        ("--exit-on-error=false", "warning"),
        (f"{EXPLICIT} --load-model=m", None),
    ],
)
def test_a_hidden_folder_stops_the_server_if_it_is_loaded(triton, flags, severity):
    triton.add()
    (triton.repository / ".ipynb_checkpoints").mkdir()
    found = {code: f.severity for code, f in triton.with_flags(flags).findings().items()}
    assert found == ({"folder-not-a-model": severity} if severity else {})


@pytest.mark.parametrize(
    "config", ["oops {", 'name: "other"', group(1, "nowhere"), group(kind="GPU")]
)
def test_a_model_that_explicit_control_does_not_load_is_no_error(triton, config):
    triton.add()
    triton.add(config, name="draft")
    assert [f.severity for f in triton.findings().values()] == ["error"]
    triton.with_flags(f"{EXPLICIT} --load-model=m")
    assert [f.severity for f in triton.findings().values()] == ["warning"]


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--load-model=m", "explicit"),
        (f"{EXPLICIT} --load-model='*' --load-model=m", "beside another"),
        (f"{EXPLICIT} --load-model=n", "'n', which is in no repository"),
    ],
)
def test_startup_models_that_triton_refuses(triton, flags, told):
    triton.add()
    assert told in triton.with_flags(flags).findings()["load-model-invalid"].message


@pytest.mark.parametrize(
    ("gpu_nodes", "env", "fails"),
    [
        ([], {}, True),
        ([0], {}, False),
        ([0], {"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, False),
        ([0], {"CUDA_VISIBLE_DEVICES": ""}, True),
        ([0], {"CUDA_VISIBLE_DEVICES": "-1,0"}, True),
        ([0], {"NVIDIA_VISIBLE_DEVICES": "void"}, True),
    ],
)
def test_a_gpu_group_needs_a_gpu_that_the_server_sees(triton, gpu_nodes, env, fails):
    triton.add(group(kind="GPU"))
    triton.add("instance_group { count: 17 }", name="auto")
    triton.env = env
    found = set(triton.on(gpu_nodes=gpu_nodes).findings())
    assert found == ({"gpu-missing", "instances-exceed-cores"} if fails else set())


@pytest.mark.parametrize(("devices", "usable"), [("nvidiactl", 0), ("nvidia3", 1), ("dxg", 1)])
def test_on_this_machine_the_device_files_tell_the_gpus(triton, monkeypatch, devices, usable):
    """The container toolkit sets the variable to `void` in a container that does have GPUs."""
    monkeypatch.setattr(gpus, "_DEVICES", triton.folder)
    (triton.folder / devices).touch()
    triton.fields["live"], triton.env = True, {"NVIDIA_VISIBLE_DEVICES": "void"}
    assert gpus.usable_gpus(triton.on(gpu_nodes=[0, 1]).launch) == usable


def test_a_drop_in_that_triton_would_pass_over(triton):
    folder = triton.add()
    (folder / "1/model.pt").touch()
    assert triton.findings() == {}
    (folder / "config.pbtxt").unlink()
    assert list(triton.findings()) == ["drop-in-ignored"]


def test_options_in_parameters(triton):
    triton.add(parameter("servepin_cores", "many"), name="a")
    triton.add(group(1) + parameter("servepin_cores", 1), "fil")
    assert set(triton.findings()) == {"option-invalid", "options-ignored"}


def test_the_config_that_a_flag_selects_is_read(triton):
    (triton.add() / "configs").mkdir()
    (triton.repository / "m/configs/big.pbtxt").write_text('backend: "python"' + group(17))
    assert triton.findings() == {}
    assert list(triton.with_flags("--model-config-name big").findings()) == [
        "instances-exceed-cores"
    ]


def test_a_containers_repository_is_read_where_it_is_here(triton):
    triton.add(group(17))
    triton.flags = ["--model-repository=/mounted"]
    assert list(triton.findings()) == ["repository-missing"]
    mount = ContainerPath(PurePosixPath("/mounted"), triton.repository)
    triton.fields["container_paths"] = (mount,)
    assert list(triton.findings()) == ["instances-exceed-cores"]


def test_the_report_says_where_its_knowledge_ends(triton):
    triton.add(group(1), "fil", name="forest")
    triton.add(group(1), "openvino", name="ir")
    triton.with_flags("--model-repository=s3://bucket --rate-limit=off --backend-config=fil,a=b")
    report = triton.report()
    assert "thread pools of the openvino backend" in report.checked
    assert "2 instances against 16 cores" in report.checked
    assert "thread pools of the fil backend (forest)" in report.unchecked
    assert "the models in s3://bucket" in report.unchecked
    assert "the flags --rate-limit, --backend-config=fil,a" in report.unchecked


def test_the_release_is_read_or_assumed(triton):
    triton.add(name="with space")
    assert any("2.51.0 is assumed" in each for each in triton.report().unchecked)
    assert list(triton.findings()) == ["path-has-space"]

    triton.env = {"TRITON_SERVER_VERSION": "2.60.0"}
    assert "Triton 2.60.0 (installed)" in triton.report().checked
    assert triton.findings() == {}

    (triton.folder / "bin").mkdir()
    (triton.folder / "bin/tritonserver").touch(0o755)
    (triton.folder / "TRITON_VERSION").write_text("3.1.0\n")
    triton.env["PATH"] = str(triton.folder / "bin")
    assert "Triton 3.1.0 (installed)" in triton.report().checked
    assert any("what differs in Triton 3.1.0" in each for each in triton.report().unchecked)


@pytest.mark.parametrize(
    ("version", "is_known"),
    [("2.50.0", False), ("2.51.0", True), ("2.76.0", True), ("2.77.0", False)],
)
def test_a_release_outside_the_known_range_is_reported(triton, version, is_known):
    triton.add()
    triton.env = {"TRITON_SERVER_VERSION": version}
    note = f"what differs in Triton {version}: the checks know 2.51 to 2.76"
    assert (note not in triton.report().unchecked) == is_known
