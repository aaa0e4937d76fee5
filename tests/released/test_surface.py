"""All that the first release made public is still there, and can be called in the same way."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests.support.machines import write_machine

pytestmark = pytest.mark.slow
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def write_inputs(folder):
    import onnx.parser
    import openvino

    write_machine(folder / "machine", nodes=2, quota=6, memory_limit=8 << 30, gpu_nodes=[1])
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> m (float[1, 4] x) => (float[1, 4] y) {y = Relu(x)}'
    )
    onnx.save(model, folder / "model.onnx")
    converted = openvino.Core().read_model(folder / "model.onnx")
    (folder / "models/m/1").mkdir(parents=True)
    openvino.save_model(converted, folder / "models/m/1/model.xml")
    return folder


@pytest.fixture(scope="module")
def surfaces(released, tmp_path_factory):
    """The surface of the release, and today's."""
    inputs = write_inputs(tmp_path_factory.mktemp("inputs"))

    def describe(ovms_entry_point, **env):
        folder = tmp_path_factory.mktemp("surface")
        command = [sys.executable, Path(__file__).with_name("surface.py"), inputs, ovms_entry_point]
        env = {**os.environ, "SERVEPIN_DIR": str(folder / "ledger"), **env}
        return json.loads(subprocess.check_output(command, cwd=folder, env=env))

    (script,) = metadata.entry_points(group="console_scripts", name="ovms-gen-config")
    old, new = describe("servepin_ovms.cli:main", PYTHONPATH=released), describe(script.value)
    assert old["file"].startswith(released.split(os.pathsep)[0])
    assert new["file"] != old["file"]
    return old, new


@pytest.mark.parametrize(
    ("part", "at_least"),
    [("names", 150), ("worker", 8), ("flags", 100), ("fields", 200), ("codes", 150)],
)
def test_nothing_is_gone(surfaces, part, at_least):
    old, new = (set(surface[part]) for surface in surfaces)
    assert len(old) >= at_least
    assert sorted(old - new) == []


def breaks(old, new):
    """The parameters for which a call that fitted `old` would fail, or mean something else."""
    for position, (name, kind, default) in enumerate(old):
        candidates = new[position : position + 1] if kind in POSITIONAL else new
        if not any(
            (now[0] == name or kind.startswith("VAR") or kind == "POSITIONAL_ONLY")
            and now[1] in (kind, *(() if kind.startswith("VAR") else ["POSITIONAL_OR_KEYWORD"]))
            and default in ("required", now[2])
            for now in candidates
        ):
            yield name
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and default == "required" and not kind.startswith("VAR"):
            yield name


def test_every_call_still_fits(surfaces):
    old, new = (surface["names"] for surface in surfaces)
    broken = {name: list(breaks(old[name], new[name])) for name in old.keys() & new.keys()}
    assert {name: parameters for name, parameters in broken.items() if parameters} == {}


@pytest.mark.parametrize(
    "new",
    [
        [["b", "POSITIONAL_OR_KEYWORD", "1"]],
        [["a", "KEYWORD_ONLY", "1"]],
        [["a", "POSITIONAL_OR_KEYWORD", "2"]],
        [["a", "POSITIONAL_OR_KEYWORD", "1"], ["b", "KEYWORD_ONLY", "required"]],
    ],
    ids=["renamed", "keyword only", "other default", "needs more"],
)
def test_the_comparison_notices_a_break(new):
    assert list(breaks([["a", "POSITIONAL_OR_KEYWORD", "1"]], new))


@pytest.mark.parametrize(
    ("group", "names"),
    [
        ("console_scripts", ["servepin", "ovms-gen-config"]),
        ("servepin", ["torchserve", "triton", "ovms", "vllm"]),
        ("vllm.general_plugins", ["servepin"]),
    ],
)
def test_the_entry_points_load(group, names):
    points = metadata.distribution("servepin").entry_points.select(group=group)
    assert all(points[name].load() for name in names)


def test_the_extras_remain():
    extras = metadata.metadata("servepin").get_all("Provides-Extra")
    assert {"torchserve", "triton", "ovms", "onnxruntime", "vllm"} <= set(extras)
