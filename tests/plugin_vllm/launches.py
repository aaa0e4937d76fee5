"""Launches, machines and models for the vLLM tests."""

import functools
import json
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from servepin import Request, parse_options, read_machine
from servepin.hooks import Launch
from servepin_vllm.plugin import servepin_check, servepin_mend
from tests.support.machines import write_files, write_machine

BIND = "VLLM_CPU_OMP_THREADS_BIND"
CACHE = "VLLM_CPU_KVCACHE_SPACE"
NODES = "CPU_VISIBLE_MEMORY_NODES"
BERT = {"architectures": ["BertModel"]}
# The shape of Qwen2.5-0.5B-Instruct-AWQ.
AWQ = {
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128},
}


class Refusal(Exception):
    """vLLM's own code raised."""


def machine(**shape):
    """By default two nodes of four cores and 16 GiB, with siblings 8-15."""
    return _build_machine(**{"nodes": 2, "cores": 4, "smt": 2, **shape})


@functools.cache
def _build_machine(**shape):
    with tempfile.TemporaryDirectory() as root:
        return read_machine(write_machine(root, **shape))


def launch(flags="", env=None, on=None, options=None, model="model"):
    return Launch(
        ("vllm", "serve", *shlex.split(f"{model} {flags}")),
        {"HF_HOME": "hf", **(env or {})},
        on or machine(),
        parse_options(options or {}, {}),
        live=False,
    )


def write_model(folder="model", weights=1 << 20, **config):
    """The weights are a sparse file, so any size costs nothing."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {"architectures": ["LlamaForCausalLM"], "num_attention_heads": 24, **config}
    (folder / "config.json").write_text(json.dumps(config))
    with open(folder / "model.safetensors", "wb") as file:
        file.truncate(weights)
    return folder


def install(version):
    """Write the record of this version of vLLM, and return the variable under which it shows."""
    record = {f"vllm-{version}.dist-info/METADATA": f"Name: vllm\nVersion: {version}"}
    return {"PYTHONPATH": str(write_files("site", record))}


def findings(given):
    found = servepin_check(given).findings
    return {finding.code.removeprefix("vllm-"): finding for finding in found}


def beside(first, given):
    """The launch `given`, while the server of the launch `first` runs."""
    claim = servepin_mend(first).claim
    holder = Request(claim.name, first.machine.limits, fixed=True, previous=claim.placement)
    return replace(given, neighbours=lambda: [holder])


def mended(given):
    """The launch as `run` would start it."""
    mend = servepin_mend(given)
    assert not mend.refuse, mend.findings
    return replace(given, command=mend.command, env={**given.env, **mend.env})
