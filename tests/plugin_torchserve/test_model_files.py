"""`.pt2` archives and TorchScript in `PinnedHandler`, `check` and `pack`."""

import importlib.metadata
import json
import subprocess
import sys

import pytest

from harness.processes import servepin, thread_masks
from harness.torchserve import TorchServe, pack
from servepin_torchserve.config.handler_source import uses_stock_loader
from tests.plugin_torchserve import archives
from tests.support.machines import write_files

PLAIN_HANDLER = """\
import json

import torch

from servepin_torchserve import PinnedHandler


class Handler(PinnedHandler):
    def preprocess(self, requests):
        return torch.tensor([json.loads(request["body"]) for request in requests])
"""
BASE_HANDLER = PLAIN_HANDLER.replace("PinnedHandler", "BaseHandler")


@pytest.mark.slow
@pytest.mark.parametrize(
    "file_name", ["model.pt2", pytest.param("model.pt", marks=pytest.mark.torchscript)]
)
def test_plain_handler_serves_model_file(tmp_path, two_cpus, file_name):
    import torch

    model, path = torch.nn.Linear(3, 2).eval(), tmp_path / file_name
    if file_name == "model.pt":
        torch.jit.script(model).save(path)
    else:
        shapes = [{0: torch.export.Dim.DYNAMIC}]
        program = torch.export.export(model, (torch.ones(2, 3),), dynamic_shapes=shapes)
        torch.export.save(program, path)
    pack(tmp_path, "m", PLAIN_HANDLER, "servepin: {cpus: 1}", ["--serialized-file", path])
    with TorchServe(tmp_path, prefix=two_cpus) as server:
        [pid] = server.register("m")
        expected = model(torch.tensor([1.0, 2.0, 3.0])).tolist()
        assert server.predict("m", b"[1.0, 2.0, 3.0]") == pytest.approx(expected)
        assert thread_masks(pid) == {"1"}
        assert "interface-changed" not in server.log()


@pytest.mark.extended
def test_transformers_output_class_is_registered_on_load(tmp_path):
    import torch
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    model = BertModel(
        BertConfig(vocab_size=9, num_hidden_layers=1, use_cache=False, **sizes)
    ).eval()
    ids, path = torch.ones(1, 4, dtype=torch.int64), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(model, (ids,)), path)
    program = (
        "import sys, torch; from servepin.torch_files import load_pt2; "
        "print(load_pt2(sys.argv[1]).module(torch.ones(1, 4).long()).pooler_output[0].tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", program, path])
    assert json.loads(output) == pytest.approx(model(ids).pooler_output[0].tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        ("pass", True),
        ("def initialize(self, c):\n        super().initialize(c)", True),
        ("def initialize(self, c):\n        self.model = torch.load('model.pt')", False),
        ("def initialize(self, c):\n        if c:\n            super().initialize(c)", False),
        ("def initialize(self, c):\n        'Doc.'\n        BaseHandler.initialize(self, c)", True),
        ("def initialize(self, c):\n        'Replaces BaseHandler.initialize().'", False),
        ("def initialize(self, c):\n        self.tokenizer.initialize(c)", False),
        ("def initialize(self, c):\n        if c: return\n        super().initialize(c)", False),
        ("pass\nhandle = build_handler()", False),
        ("def _load_torchscript_model(self, path): ...", False),
        ("def (", False),
    ],
)
def test_stock_loader_is_detected_only_when_certain(methods, expected):
    source = f"class Handler(base_handler.BaseHandler):\n    {methods}\n"
    assert uses_stock_loader("h.py", source) is expected
    assert not uses_stock_loader("h.py", source.replace("base_handler.BaseHandler", "OwnBase"))
    assert not uses_stock_loader("h.py:handle", source)


def check_archive(site, handler, **manifest):
    """Return the severity of each finding about the model's file, by code."""
    members = archives.members("m", "h.py", **manifest) | {"h.py": handler.encode()}
    archives.write(site.store / "m.mar", members)
    findings = site.set("default_workers_per_model=1", "m.mar").check().findings
    codes = ("torchscript-unavailable", "torchserve-model-fails")
    return {finding.code: finding.severity for finding in findings if finding.code in codes}


@pytest.mark.parametrize(
    ("torch_version", "expected"),
    [
        ("2.15.0", {}),
        ("2.16.0", {"torchscript-unavailable": "error"}),
        (None, {"torchscript-unavailable": "note"}),
    ],
)
def test_check_reports_torchscript_by_torch_version(site, tmp_path, torch_version, expected):
    site.env = {"PATH": "", "PYTHONPATH": str(tmp_path / "site")}
    if torch_version:
        metadata = f"site/torch-{torch_version}.dist-info/METADATA"
        write_files(tmp_path, {metadata: f"Name: torch\nVersion: {torch_version}\n"})
    assert check_archive(site, PLAIN_HANDLER, serializedFile="model.pt") == expected
    assert check_archive(site, PLAIN_HANDLER, serializedFile="model.pt", modelFile="m.py") == {}


@pytest.mark.slow
def test_check_agrees_with_installed_torch(site):
    import torch

    findings = check_archive(site, BASE_HANDLER, serializedFile="model.pt")
    assert bool(findings) != hasattr(torch.jit, "load"), importlib.metadata.version("torch")


def test_check_reports_pt2_without_pinned_handler(site):
    assert check_archive(site, PLAIN_HANDLER, serializedFile="model.pt2") == {}
    findings = check_archive(site, BASE_HANDLER, serializedFile="model.pt2")
    assert findings == {"torchserve-model-fails": "error"}


@pytest.mark.parametrize(
    ("handler", "message"), [(BASE_HANDLER, "PinnedHandler"), (PLAIN_HANDLER, "torch.export.save")]
)
def test_pack_rejects_pt2_that_cannot_load(tmp_path, handler, message):
    write_files(tmp_path, {"h.py": handler, "model.pt2": "truncated"})
    flags = ["--model-name", "m", "--handler", "h.py", "--serialized-file", "model.pt2"]
    result = servepin("pack", "torchserve", *flags, cwd=tmp_path)
    assert (result.returncode, (tmp_path / "m.mar").exists()) == (2, False)
    assert message in result.stderr
