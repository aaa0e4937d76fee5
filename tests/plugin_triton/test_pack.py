"""`servepin pack triton`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import servepin, thread_masks, wait_for
from harness.triton import running_triton
from tests.plugin_triton import models
from tests.plugin_triton.host import Host, stock_python

pytestmark = pytest.mark.slow
HAND_WRITTEN = """\
# tuned by hand
backend: "python"
max_batch_size: 4
input [ { name: "ids" data_type: TYPE_INT32 dims: 1 dims: 2 } ]
dynamic_batching { max_queue_delay_microseconds: 100 }
instance_group [
  {
    count: 1  # for now
  }
]
"""


def pack(*arguments, status=0):
    done = servepin("pack", "triton", *arguments)
    assert done.returncode == status, done.stderr
    return done.stderr


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_looks_up(server, model):
    inputs = [
        {"name": "ids", "datatype": "INT64", "shape": [1, 1], "data": [3]},
        {"name": "scale", "datatype": "FP32", "shape": [1, 1], "data": [1]},
    ]
    body = {"inputs": inputs, "outputs": [{"name": "rows"}]}
    [rows] = server.call(f"models/{model}/infer", body)[1]["outputs"]
    assert rows["data"] == pytest.approx(models.TABLE[3], rel=0.01)


def test_packed_folders_serve_where_servepin_is_not_installed(tmp_path, files, two_cpus):
    repository = tmp_path / "models"
    saving = {"save_as_external_data": True, "location": "lookup.weights", "size_threshold": 100}
    onnx = models.write_onnx(tmp_path / "lookup.onnx", **saving)
    pack(onnx, "-o", repository / "onnx", "--host-policy", "p", "--max-batch-size", 4)
    assert (repository / "onnx/1/lookup.weights").exists()

    native = models.write_model(repository, "ir", "max_batch_size: 4\n", backend="openvino")
    models.write_openvino(native / "1/model.xml", files["onnx"])
    pack(native, "--set", "cpus=0", "--force")

    own = models.write_model(repository, "own", models.X_TO_Y, script="matmul")
    pack(own / "1/model.py", "--set", "cpus=1", "--force")
    assert (own / "1/model.py").read_text() == (models.SCRIPTS / "matmul.py").read_text()

    tensors = ["--input-tensor", "x:FP32:1", "--output-tensor", "y:FP32:1", "--set", "cpus=0"]
    script = models.SCRIPTS / "eager_session.py"
    pack(script, "-o", repository / "copied", "--include", files["onnx"], *tensors)

    env, flag = {"PATH": stock_python(tmp_path / "python")}, "--host-policy=p,cpu-cores=1-1"
    with running_triton(repository, flag, env=env, prefix=two_cpus) as server:
        assert_looks_up(server, "onnx")
        assert_looks_up(server, "ir")
        assert Host(server, None, None).y("own", 0) > 0
        assert Host(server, None, None).y("copied", 1) == pytest.approx(models.TABLE[3, 0])
        for model, mask in {"onnx": "1", "ir": "0", "own": "1", "copied": "0"}.items():
            assert thread_masks(*server.stubs(model)) == {mask}
            assert (repository / model / "1/servepin/__pycache__").is_dir()
        assert "placement-failed" not in server.log()


@pytest.mark.parametrize("is_installed", [True, pytest.param(False, marks=pytest.mark.extended)])
def test_a_folder_that_the_release_packed_serves_under_run(
    tmp_path, files, two_cpus, released, is_installed
):
    flags = ["-o", tmp_path / "models/old", "--instances", 2, "--max-batch-size", 4]
    done = servepin("pack", "triton", files["onnx"], *flags, env={"PYTHONPATH": released})
    assert (tmp_path / "models/old/1/servepin_triton/file_model.py").exists(), done.stderr
    env = {} if is_installed else {"PATH": stock_python(tmp_path / "python")}
    prefix = [*two_cpus, sys.executable, "-m", "servepin", "run", "--no-lend", "--"]
    with running_triton(tmp_path / "models", env=env, prefix=prefix) as server:
        assert_looks_up(server, "old")
        wait_for(lambda: Host(server, None, None).masks("old") == ["0", "1"])


def test_force_changes_only_what_the_flags_ask_for(tmp_path, files):
    config = models.write_model(tmp_path, "m", "") / "config.pbtxt"
    config.write_text(HAND_WRITTEN)
    config.chmod(0o640)
    target = [files["onnx"], "-o", tmp_path / "m", "--force"]
    pack(*target, "--instances", 2, "--max-batch-size", 8, "--input-tensor", "ids:INT64:-1")
    expected = HAND_WRITTEN.replace("count: 1", "count: 2").replace("size: 4", "size: 8")
    assert config.read_text() == expected.replace("32 dims: 1 dims: 2", "64 dims: [-1] ")
    assert config.stat().st_mode & 0o777 == 0o640

    config.write_text(HAND_WRITTEN + models.group(kind="GPU"))
    assert "2 instance groups" in pack(*target, "--instances", 3, status=2)


def test_a_model_is_packed_in_its_version_folder(tmp_path, files):
    folder = models.write_model(tmp_path, "m", 'platform: "onnxruntime_onnx" # v3\n', backend=None)
    version = (folder / "1").rename(folder / "3")
    model = Path(shutil.copy(files["onnx"], version))
    (version / "labels.txt").write_text("cat")
    before, inode = files_in(folder), model.stat().st_ino
    assert "onnxruntime backend" in pack(model, "-o", folder, status=2)
    assert files_in(folder) == before

    for _ in range(2):
        pack(model, "-o", folder, "--force")
    assert (folder / "config.pbtxt").read_text() == ' # v3\nbackend: "python"\n'
    assert (model.stat().st_ino, (version / "labels.txt").read_text()) == (inode, "cat")
    assert "FileModel" in (version / "model.py").read_text()
    assert sorted(os.listdir(folder)) == ["3", "config.pbtxt"]


def test_a_script_from_another_repository_brings_its_files_and_its_config(tmp_path):
    config = 'name: "m"\n' + models.X_TO_Y
    source = models.write_model(tmp_path, "m", config, script="matmul", beside=["idle"])
    pack(source, "-o", tmp_path / "copy")
    assert (tmp_path / "copy/1/idle.py").exists()
    copied = (tmp_path / "copy/config.pbtxt").read_text()
    assert copied == (source / "config.pbtxt").read_text().replace('"m"', '"copy"')


def test_files_of_the_users_are_never_replaced(tmp_path, files):
    folder = models.write_model(tmp_path, "m", "", script="idle", file=files["onnx"])
    (folder / "1/__init__.py").write_text("VERSION = 1")
    before = files_in(folder)
    assert "model.py is your own" in pack(folder / "1/model.onnx", "-o", folder, "-f", status=2)
    assert "__init__.py is your own" in pack(folder, "-f", status=2)
    inside = ["--include", folder / "1/model.py"]
    assert "would destroy" in pack(files["openvino"], "-o", folder, "-f", *inside, status=2)
    assert files_in(folder) == before


def test_a_pack_that_fails_late_changes_nothing(tmp_path, files):
    folder = models.write_model(tmp_path, "m", "# tuned by hand\n")
    (folder / "2").write_text("a file, where the version folder would go")
    before = files_in(folder)
    pack(files["onnx"], "-o", folder, "--version", 2, "--instances", 2, "--force", status=2)
    assert files_in(folder) == before


def test_sigterm_leaves_nothing_behind(tmp_path, files):
    folder = models.write_model(tmp_path, "m", "# tuned by hand\n")
    with (tmp_path / "large").open("wb") as sparse:
        sparse.truncate(1 << 30)
    before, flags = files_in(folder), ["-o", folder, "-f", "--instances=2", "--include=large"]
    command = [sys.executable, "-m", "servepin", "pack", "triton", files["onnx"], *flags]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        wait_for(lambda: list(folder.glob(".servepin-*/work/1/large")), 60)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert (files_in(folder), sorted(os.listdir(folder))) == (before, ["1", "config.pbtxt"])


def test_torchscript_needs_its_tensors(tmp_path):
    from google.protobuf import text_format
    from tritonclient.grpc.model_config_pb2 import TYPE_FP32, ModelConfig

    (tmp_path / "model.pt").write_bytes(b"pack does not read it")
    target = [tmp_path / "model.pt", "-o", tmp_path / "m"]
    errors = pack(*target, status=2)
    assert "--input-tensor" in errors
    assert "torchscript-unavailable" in errors
    assert not (tmp_path / "m").exists()
    pack(*target, "--input-tensor", 'a"b:0:fp32:-1,4', "--output-tensor", "y:INT64:1")
    [stated] = text_format.Parse((tmp_path / "m/config.pbtxt").read_text(), ModelConfig()).input
    assert (stated.name, stated.data_type, stated.dims) == ('a"b:0', TYPE_FP32, [-1, 4])


def test_nothing_is_replaced_without_force(tmp_path, files):
    target, config = [files["onnx"], "-o", tmp_path / "m"], tmp_path / "m/config.pbtxt"
    pack(*target)
    config.write_text("# edited")
    assert "--force" in pack(*target, status=2)
    assert "--force" in pack(*target, "--version", 2, "--instances", 2, status=2)
    pack(*target, "--version", 2)
    assert config.read_text() == "# edited"
    pack(*target, "--instances", 2, "--force")
    assert config.read_text() == '# edited\nbackend: "python"\ninstance_group [{ count: 2 }]\n'
    assert sorted(os.listdir(tmp_path / "m")) == ["1", "2", "config.pbtxt"]


@pytest.mark.parametrize(
    ("name", "data", "flags", "told"),
    [
        ("m.h5", b"x", [], "no format"),
        ("m.onnx", b"", [], "empty"),
        ("m.py", b"x = 1", [], "no TritonPythonModel"),
        ("m.onnx", b"\x0a\x08location\x12\x04../w", [], "its own folder"),
        ("m.xml", b'<layer type="Const"/>', [], "m.bin, which is missing"),
        ("m.onnx", b"x", ["--set", "cores=0"], "cores"),
        ("m.onnx", b"x", ["--input-tensor", "x:FP32"], "NAME:TYPE:DIMS"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, name, data, flags, told):
    Path(tmp_path, name).write_bytes(data)
    assert told in pack(tmp_path / name, "-o", tmp_path / "out", *flags, status=2)
    assert not (tmp_path / "out").exists()
