"""`run` changes only what it is sure of, for this model and this release of vLLM."""

from dataclasses import replace
from pathlib import Path

import pytest

from servepin_vllm.launch import cache
from servepin_vllm.plugin import servepin_check, servepin_mend
from tests.plugin_vllm.following import follow, ways
from tests.plugin_vllm.launches import (
    AWQ,
    BERT,
    BIND,
    CACHE,
    NODES,
    findings,
    install,
    launch,
    machine,
    mended,
    write_model,
)
from tests.support.machines import GIB, write_files


def quantized(**settings):
    return {**AWQ, "quantization_config": settings}


def added_flags(start):
    return " ".join(servepin_mend(start).command[len(start.command) :])


COMPRESSED = {"config_groups": {"a": {"weights": {"group_size": 128}}}, "ignore": ["lm_head"]}
MODELS = {
    "AWQ with 3.5 groups a rank": (AWQ, "", "-pp 2"),
    "GPTQ with 3.5 groups a rank": (quantized(quant_method="gptq", group_size=128), "", "-pp 2"),
    "compressed tensors": (quantized(quant_method="compressed-tensors", **COMPRESSED), "", "-pp 2"),
    "whole groups": (quantized(quant_method="awq", group_size=64), "", "-tp 2"),
    "odd experts": ({"moe_intermediate_size": 1001}, "", "-pp 2"),
    "an unknown quantization": (quantized(quant_method="fp8"), "", ""),
    "quantized by a flag": ({}, "-q awq", ""),
    "BERT": (BERT, "", "-tp 2"),
    "BERT with odd heads": ({**BERT, "num_attention_heads": 9}, "", ""),
    "an unknown architecture": ({"architectures": ["LlavaForConditionalGeneration"]}, "", ""),
    "no architecture and odd heads": ({"architectures": None, "num_attention_heads": 9}, "", ""),
    "a draft model": ({}, "--speculative-config.model small", ""),
    "overrides one by one": ({}, "--hf-overrides.num_attention_heads 9", ""),
}


@pytest.mark.parametrize("binding", ["auto", "0-2|4-6"])
@pytest.mark.parametrize(("config", "flags", "added"), MODELS.values(), ids=MODELS)
def test_ranks_are_added_only_where_the_model_allows_them(config, flags, added, binding):
    write_model(**config)
    start = launch(flags, {BIND: binding})
    assert added_flags(start) == added
    assert not servepin_mend(start).refuse


def test_a_model_that_is_not_here_gets_advice_and_neither_ranks_nor_a_cache():
    start = launch(model="org/absent")
    mend = servepin_mend(start)
    assert (mend.command, CACHE in mend.env) == (start.command, False)
    advice = {finding.code: finding for finding in mend.findings}["vllm-ranks-not-added"]
    assert "config.json is not found" in advice.message
    assert "`-tp 2`" in advice.fix


def test_half_a_download_is_no_size():
    index = '{"weight_map": {"a": "model.safetensors", "b": "absent.safetensors"}}'
    write_files(write_model(), {"model.safetensors.index.json": index})
    assert CACHE not in servepin_mend(launch()).env


def test_no_rank_is_added_whose_cache_would_not_fit():
    write_model()
    start = launch(env={CACHE: "6"}, on=machine(memory_limit=8 * GIB))
    assert added_flags(start) == ""
    assert "cgroup-overflow" not in findings(mended(start))


@pytest.mark.parametrize(
    ("version", "flags", "binding"),
    [
        ("0.10.2+cpu", "", "all"),
        ("0.11.0+cpu", "-tp 2", "all|all"),
        ("0.11.1+cpu", "", "nobind"),
        ("0.35.0+cpu", "-tp 2", "nobind"),
    ],
)
def test_each_release_gets_its_own_word_for_no_binding(version, flags, binding):
    write_model()
    final = mended(launch(flags, install(version), machine(quota=4)))
    assert final.env[BIND] == binding
    assert not findings(final)


def test_nobind_is_an_error_where_vllm_does_not_know_it():
    finding = findings(launch(env={**install("0.10.2+cpu"), BIND: "nobind"}))["bad-variable"]
    assert "auto, all," in finding.fix


def test_an_old_release_gets_no_cache_flag_and_has_its_own_default():
    write_model(weights=GIB)
    start = launch("", install("0.11.1+cpu"), machine(nodes=1, memory_limit=2 * GIB))
    assert added_flags(start) == ""
    assert "KV cache of 4.0 GiB" in findings(start)["cgroup-overflow"].message


@pytest.mark.parametrize(
    ("version", "overlaps"),
    [("0.23.0", False), ("0.24.0", True), ("0.32.1", True), ("0.33.0", False), ("0.36.0", False)],
)
@pytest.mark.parametrize("env", [{}, {NODES: "1,0"}])
def test_auto_binds_replicas_to_the_same_node_from_0_24_to_0_32(version, overlaps, env):
    write_model()
    start = launch("-dp 2", {**install(f"{version}+cpu"), CACHE: "2", **env})
    found = findings(start)
    assert set(found) == ({"overlapping-groups", "idle-nodes"} if overlaps else set())
    if overlaps:
        finding = found["overlapping-groups"]
        assert f"CPUs {'12-14' if env else '8-10'}," in finding.message
        assert "every replica" in finding.message
        assert not findings(follow(ways(finding.fix)[0], start))
    assert not findings(mended(start))


@pytest.mark.parametrize(("version", "idle_node"), [("0.32.0", 1), ("0.33.0", 0)])
def test_auto_ignores_device_ids_before_0_33(version, idle_node):
    write_model()
    found = findings(launch("--device-ids 1", install(f"{version}+cpu")))
    assert f"node {idle_node}," in found["idle-nodes"].message


def test_fewer_listed_nodes_than_replicas_is_an_error_in_0_32():
    assert "no-memory-node" in findings(launch("-dp 2", {**install("0.32.0+cpu"), NODES: "0"}))


def test_a_release_older_than_we_know_is_left_alone():
    start = launch(env=install("0.8.5+cpu"))
    assert servepin_mend(start) is None
    assert "before 0.10.2" in " ".join(servepin_check(start).unchecked)


POD = {"nodes": 1, "node_memory": 256 * GIB, "memory_limit": 32 * GIB}


@pytest.mark.parametrize(
    ("version", "weights", "derived"),
    [("0.35.0", 15, "1"), ("0.35.0", 4, "12"), ("0.35.0", 20, None), ("0.20.2", 15, "8")],
)
def test_the_page_cache_of_the_weights_counts_against_the_limit(version, weights, derived):
    write_model(weights=weights * GIB)
    start = launch("", install(f"{version}+cpu"), machine(**POD))
    assert servepin_mend(start).env.get(CACHE) == derived
    assert ("page-cache-counted" in findings(mended(start))) == (derived is None)


def test_what_the_cgroup_uses_now_counts_too(monkeypatch):
    write_model(weights=4 * GIB)
    Path("memory.current").write_text(f"{20 * GIB}\n")
    monkeypatch.setattr(cache, "CGROUP_USAGE", ["absent", "memory.current"])
    monkeypatch.setattr(cache, "NODE_MEMINFO", "absent")
    start = launch("", install("0.35.0+cpu"), machine(**POD))
    assert servepin_mend(replace(start, live=True)).env[CACHE] == "4"


@pytest.mark.parametrize(
    ("flags", "options", "derived"),
    [
        ("", {}, None),
        ("--max-model-len 8K", {}, "7"),
        ("--max-model-len 40000", {"cores": 2}, "5"),
        ("--max-model-len auto", {"cores": 2}, "3"),
    ],
)
def test_a_derived_cache_holds_the_longest_sequence(flags, options, derived):
    """A token takes 128 KiB, so the model's own context needs 10 GiB of the node's 16."""
    shape = {"num_key_value_heads": 8, "head_dim": 128, "num_hidden_layers": 32}
    write_model(**shape, max_position_embeddings=81920)
    start = launch(flags, on=machine(nodes=1), options=options)
    assert servepin_mend(start).env.get(CACHE) == derived


@pytest.mark.parametrize(
    ("gpus", "env", "installed", "treatment"),
    [
        ((), {}, None, "mended"),
        ((), {"VLLM_TARGET_DEVICE": "cuda"}, None, "left"),
        ((), {}, "0.35.0+rocm700", "left"),
        ((), {}, "0.35.0", "left"),
        ((0,), {}, None, "left"),
        ((0,), {"NVIDIA_VISIBLE_DEVICES": "void"}, None, "mended"),
        ((0,), {}, "0.35.0+cpu", "mended"),
        ((0,), {"VLLM_TARGET_DEVICE": "cuda"}, "0.35.0+cpu", "mended"),
        ((0,), {"VLLM_TARGET_DEVICE": "CPU"}, None, "mended"),
        ((0,), {"VLLM_TARGET_DEVICE": "cpu"}, "0.35.0", "mended"),
        ((0,), {"VLLM_TARGET_DEVICE": "cpu"}, "0.20.2", "left"),
        ((0,), {CACHE: "4"}, None, "checked"),
        ((0,), {CACHE: "4", "CUDA_VISIBLE_DEVICES": "0"}, None, "left"),
        ((0,), {BIND: "1-2"}, "0.35.0+cu129", "left"),
        ((0,), {BIND: "1-2"}, "0.35.0", "left"),
    ],
)
def test_the_device_is_the_one_that_vllm_would_choose(gpus, env, installed, treatment):
    env = {**env, **(install(installed) if installed else {})}
    start = launch(env=env, on=machine(gpu_nodes=gpus))
    report = servepin_check(start)
    assert bool(report.findings) == (treatment != "left")
    assert (servepin_mend(start) is not None) == (treatment == "mended")
    assert ("not for the CPU" in " ".join(report.unchecked)) == (treatment == "left")


@pytest.mark.parametrize(
    ("installed", "flags", "config", "checked", "unchecked"),
    [
        (None, "", {}, "CPU groups", "0.36"),
        ("0.20.2+cpu", "--port 1", {}, "0.20.2", "other flags: --port"),
        ("0.99.0+cpu", "", {}, "weights and KV caches", "since 0.36"),
        (None, "-tp 2", {"architectures": ["New"]}, "heads and widths", "architecture New"),
        (None, "-pp 2", {"architectures": ["New"]}, "CPU groups", "pipeline"),
        (None, "-tp 4 -n 2", {"weights": 0}, "KV caches", "other hosts"),
        (None, "--distributed-executor-backend ray", {}, "flags", "does not place"),
        (None, "-tp x", {}, "flags", "until those settings can be read"),
    ],
)
def test_check_says_where_its_knowledge_ends(installed, flags, config, checked, unchecked):
    write_model(**config)
    report = servepin_check(launch(flags, install(installed) if installed else {}))
    assert checked in "; ".join(report.checked)
    assert unchecked in "; ".join(report.unchecked)
