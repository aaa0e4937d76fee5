"""How the drop-in, `pack` and `check` treat torch's model files, where no server is needed."""

import collections
import os
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from harness.processes import servepin
from servepin import ServepinError
from servepin_triton.worker.drop_in.formats import find_model_file
from servepin_triton.worker.drop_in.formats.pt2 import Pt2
from servepin_triton.worker.drop_in.formats.torchscript import TorchScript
from servepin_triton.worker.drop_in.tensors import adapt, complete
from tests.plugin_triton import models
from tests.support.machines import write_files

pytestmark = pytest.mark.slow  # it imports torch
DYNAMIC = torch.export.Dim.DYNAMIC
LOOKUP_INPUTS = {"ids": np.array([[1, 2]]), "scale": np.ones(1, "float32")}


class Nested(torch.nn.Module):
    def forward(self, a, factor: int, *, extra):
        return {"less": (a - extra["b"]) * factor, "more": (None, a + extra["b"])}


class Mixed(torch.nn.Module):
    def forward(self, values, count: int):
        return values * count, values.shape[0]


def export_model(path, module, args, kwargs=None, **options):
    torch.export.save(torch.export.export(module, args, kwargs, **options), path)
    return path


@pytest.fixture(scope="module")
def nested_file(tmp_path_factory):
    path, kwargs = tmp_path_factory.mktemp("nested") / "model.pt2", {"extra": {"b": torch.ones(1)}}
    return export_model(path, Nested(), (torch.ones(1), 2), kwargs)


@pytest.fixture(autouse=True)
def restore_thread_count():
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


def load_model(file, inputs=(), outputs=(), data_type="TYPE_FP32", max_batch_size=0):
    """Return the completed config, and the function that serves it."""
    config = {"max_batch_size": max_batch_size}
    for side, names in (("input", inputs), ("output", outputs)):
        config[side] = [{"name": name, "data_type": data_type, "dims": [1]} for name in names]
    complete(config, lambda: Pt2.signature(file))
    return config, adapt(config, Pt2(file, SimpleNamespace(config=config, gpu=None), None))


def list_tensors(config, side):
    return {entry["name"]: (entry["data_type"], entry["dims"]) for entry in config[side]}


@pytest.mark.parametrize(("kind", "row_size"), [("exported", 4), ("aoti", -1)])
def test_config_is_completed_from_archive(files, kind, row_size):
    config, run = load_model(files[kind])
    assert list_tensors(config, "input") == {
        "scale": ("TYPE_FP32", [-1]),
        "ids": ("TYPE_INT64", [-1, -1]),
    }
    assert list_tensors(config, "output") == {
        "rows": ("TYPE_FP32", [-1, -1, row_size]),
        "seen": ("TYPE_INT64", [-1]),
    }
    np.testing.assert_array_equal(run(LOOKUP_INPUTS)[0], models.TABLE[None, 1:3])


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ({"extra_b": 2, "a": 5}, {"more_1": 7, "less": 6}),
        ({"INPUT__1": 2, "input__0": 5}, {"OUTPUT__2": 7}),
        ({"ARGS[0]": 5, "KWARGS[extra][b]": 2}, {"RESULT[more][1]": 7, "RESULT[less]": 6}),
    ],
)
def test_tensors_match_by_name_position_or_path(nested_file, inputs, outputs):
    _, run = load_model(nested_file, inputs, outputs)
    results = run({name: np.array([value], "float32") for name, value in inputs.items()})
    assert [result.item() for result in results] == list(outputs.values())


@pytest.mark.parametrize(
    ("inputs", "outputs", "data_type", "message"),
    [
        (["a", "typo"], ["less"], "TYPE_FP32", "Use one of: a, extra_b"),
        (["a", "extra_b"], ["typo"], "TYPE_FP32", "Use one of: less, more_1"),
        (["a"], ["less"], "TYPE_FP32", r"takes \['a', 'extra_b'\]"),
        (["a", "INPUT__0"], ["less"], "TYPE_FP32", r"takes \['a', 'extra_b'\]"),
        (["a", "extra_b"], ["less"], "TYPE_INT32", "the model file has TYPE_FP32"),
    ],
)
def test_load_fails_for_mismatched_config(nested_file, inputs, outputs, data_type, message):
    with pytest.raises(ServepinError, match=message):
        load_model(nested_file, inputs, outputs, data_type)


def test_single_tensor_accepts_any_name(tmp_path):
    file = export_model(tmp_path / "model.pt2", torch.nn.ReLU(), (torch.ones(1),))
    config, run = load_model(file, ["x"])
    assert [list(list_tensors(config, side)) for side in ("input", "output")] == [
        ["x"],
        ["OUTPUT__0"],
    ]
    assert run({"x": np.array([-3], "float32")})[0].tolist() == [0]


def test_load_fails_for_batching_with_static_batch_size(tmp_path):
    file = export_model(tmp_path / "model.pt2", torch.nn.ReLU(), (torch.ones(2, 3),))
    with pytest.raises(ServepinError, match="dynamic batch dimension"):
        load_model(file, max_batch_size=4)


def test_bfloat16_and_symbolic_numbers_are_converted(tmp_path):
    args, shapes = (torch.ones(2, dtype=torch.bfloat16), 3), ([DYNAMIC], DYNAMIC)
    config, run = load_model(
        export_model(tmp_path / "model.pt2", Mixed(), args, dynamic_shapes=shapes)
    )
    assert list_tensors(config, "input") == {
        "values": ("TYPE_FP32", [-1]),
        "count": ("TYPE_INT64", [1]),
    }
    results = run({"values": np.array([1, 2, 3], "float32"), "count": np.array([4])})
    assert [(each.dtype, each.tolist()) for each in results] == [
        (np.float32, [4, 8, 12]),
        (np.int64, [3]),
    ]


class Colliding(torch.nn.Module):
    def forward(self, inputIds):
        return {"a_b": inputIds + 1, "a": {"b": inputIds + 2}}


def test_names_keep_their_case_and_never_collide(tmp_path):
    config, run = load_model(export_model(tmp_path / "model.pt2", Colliding(), (torch.ones(1),)))
    assert list(list_tensors(config, "output")) == ["OUTPUT__0", "OUTPUT__1"]
    assert [each.item() for each in run({"inputIds": np.zeros(1, "float32")})] == [1, 2]


@pytest.mark.parametrize(("other", "expected"), [("model.pt", "model.pt2"), ("m.onnx", "m.onnx")])
def test_converted_file_is_preferred_to_its_source(tmp_path, other, expected):
    write_files(tmp_path, {other: "", "model.pt2": ""})
    assert find_model_file(tmp_path).name == expected


def test_pack_rejects_truncated_archive(tmp_path, files):
    (tmp_path / "model.pt2").write_bytes(files["exported"].read_bytes()[:500])
    result = servepin("pack", "triton", tmp_path / "model.pt2", "-o", tmp_path / "m")
    assert (result.returncode, os.listdir(tmp_path)) == (2, ["model.pt2"])
    assert "torch.export.save" in result.stderr


@pytest.mark.parametrize(
    ("name", "byte_count", "fix"),
    [("model.pt2", 500, "torch.export.save"), ("model.pt", None, "Rename")],
)
def test_check_reports_file_that_does_not_match_suffix(triton, files, name, byte_count, fix):
    directory = models.write_model(triton.repository, "m", "", file=files["exported"]) / "1"
    assert "model-file-invalid" not in triton.findings()
    (directory / "model.pt2").unlink()
    (directory / name).write_bytes(files["exported"].read_bytes()[:byte_count])
    assert fix in triton.findings()["model-file-invalid"].fix


def test_load_names_package_of_missing_output_class(tmp_path, nested_file):
    with zipfile.ZipFile(nested_file) as source, zipfile.ZipFile(tmp_path / "m.pt2", "w") as copy:
        for name in source.namelist():
            copy.writestr(
                name, source.read(name).replace(b"builtins.dict", b"absent.outputs.Output")
            )
    with pytest.raises(ServepinError, match="Install absent,"):
        load_model(tmp_path / "m.pt2")


def test_load_names_conversion_when_torch_lacks_torchscript(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.jit, "load", raising=False)
    for load_file in (TorchScript.signature, lambda file: TorchScript(file, None, None)):
        with pytest.raises(ServepinError, match=r"model\.pt .*TorchScript.*torch\.export\.save"):
            load_file(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("torch_version", "is_server_installed", "severities"),
    [
        ("2.15.1", True, []),
        ("2.16.0+cpu", True, ["error"]),
        ("2.16.0", False, ["warning"]),
        (None, True, ["note"]),
    ],
)
def test_check_reports_torchscript_by_torch_version(
    triton, tmp_path, torch_version, is_server_installed, severities
):
    write_files(tmp_path, {"source/model.pt": "", "venv/pyvenv.cfg": ""})
    models.write_model(triton.repository, "m", models.TENSORS, file=tmp_path / "source/model.pt")
    if torch_version:
        metadata = f"venv/lib/python3.12/site-packages/torch-{torch_version}.dist-info/METADATA"
        write_files(tmp_path, {metadata: f"Name: torch\nVersion: {torch_version}\n"})
    (tmp_path / "venv/bin").mkdir()
    for program in ["python3", *["tritonserver"] * is_server_installed]:
        (tmp_path / "venv/bin" / program).symlink_to(sys.executable)
    triton.env, triton.fields = {"PATH": str(tmp_path / "venv/bin")}, {"live": True}
    found = collections.defaultdict(list)
    for finding in triton.report().findings:
        found[finding.code].append(finding.severity)
    assert found["torchscript-unavailable"] == severities
