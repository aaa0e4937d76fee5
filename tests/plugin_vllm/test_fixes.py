"""Following a fix leaves a good launch, for every finding and for each way that it offers."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servepin_vllm.plugin import servepin_explain, servepin_mend
from tests.plugin_vllm.following import follow, ways
from tests.plugin_vllm.launches import (
    AWQ,
    BERT,
    BIND,
    CACHE,
    NODES,
    beside,
    findings,
    install,
    launch,
    machine,
    write_model,
)
from tests.support.machines import GIB

GOOD = "0-6|8-14"
LONG = {"num_hidden_layers": 32, "head_dim": 128, "max_position_embeddings": 131072}


def case(code, flags="-tp 2", bind=GOOD, env=None, shape=None, model=None, options=None):
    """By default on two nodes of eight cores and 16 GiB, with siblings 16-31."""
    env = {**({} if bind is None else {BIND: bind}), **(env or {})}
    shape = {"cores": 8, **(shape or {})}
    return pytest.param(code, flags, env, shape, model or {}, options, id=f"{code} {flags} {bind}")


CASES = [
    case("surplus-groups", ""),
    case("surplus-groups", "", model={"num_attention_heads": 9}),
    case("surplus-groups", "", "0-2|3-5", shape={"nodes": 1}),
    case("surplus-groups", "-dp 2", "0-2|3-5|8-10|11-13", {NODES: "0,1"}),
    case("missing-groups", "-tp 4"),
    case("missing-groups", "-tp 3"),
    case("empty-group", bind="0-6|14-8"),
    case("empty-group", "", None, shape={"mask": "8-15"}),
    case("cpus-outside-limits", bind="0-6|8-13,99"),
    case("unequal-groups", bind="0-6|8-10"),
    case("overlapping-groups", bind="0-4|2-6", shape={"nodes": 1}),
    case("sibling-cpus", bind="0-3,16-19|8-11,24-27"),
    case("group-spans-nodes", "", "0-14"),
    case("one-thread-groups", "", "0", shape={"nodes": 1}),
    case("one-thread-groups", bind="0|8"),
    case("no-front-end-core", bind="0-7|8-15"),
    case("no-front-end-core", bind=None, env={"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}),
    case("idle-nodes", "", None),
    case("idle-nodes", "", "0-6"),
    case("idle-nodes", bind="0-2|3-5", env={CACHE: "2"}),
    case("idle-nodes", "", None, model={**BERT, "num_attention_heads": 9}),
    case("over-quota", shape={"quota": 4}),
    case("over-quota", "", None, shape={"quota": 2}),
    case("over-quota", "", "nobind", shape={"quota": 2}),
    case("threads-overridden", env={"OMP_NUM_THREADS": "2"}),
    case("binding-ignored", "-tp 2 --distributed-executor-backend ray"),
    case("binding-ignored", "", "0-6", {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}, {"nodes": 1}),
    case("too-few-nodes", "-tp 4", None),
    case("no-memory-node", "-dp 2", "0-2|3-5", shape={"nodes": 1}),
    case("no-memory-node", "-dp 2", None, shape={"nodes": 1}),
    case("no-memory-node", env={NODES: "7"}),
    case("remote-memory", "-dp 2", "8-14|0-6"),
    case("remote-memory", env={NODES: "0"}),
    case("tp-heads", model={"num_attention_heads": 9}),
    case("tp-heads", model={**BERT, "num_attention_heads": 9}),
    case("tp-heads", model={"num_attention_heads": 9, "architectures": ["New"]}),
    case("tp-width", model={"intermediate_size": 1001}),
    case("tp-quantization", model=AWQ),
    case("tp-all-reduce", "-tp 6", "0-1|2-3|4-5|8-9|10-11|12-13", {CACHE: "1"}),
    case("pp-unsupported", "-pp 2", model=BERT),
    case("node-overflow", "-tp 4", "0-2|3-5|8-10|11-13"),
    case("node-overflow", "-tp 2 --kv-cache-memory-bytes 17G"),
    case("node-overflow", env={CACHE: "40"}, model=LONG),
    case("cgroup-overflow", shape={"memory_limit": 8 * GIB}),
    case("cgroup-overflow", env={CACHE: "4"}, shape={"memory_limit": 2 * GIB}),
    case("cgroup-overflow", shape={"memory_limit": 8 * GIB}, model={"weights": 9 * GIB}),
    case(
        "page-cache-counted",
        "",
        None,
        shape={"nodes": 1, "node_memory": 256 * GIB, "memory_limit": 32 * GIB},
        model={"weights": 15 * GIB},
    ),
    case("cache-set-twice", "-tp 2 --kv-cache-memory-bytes 2G", env={CACHE: "4"}),
    case("option-conflict", options={"cores": 2}),
    case("ranks-not-added", "", None, model={"architectures": ["New"]}),
    case("ranks-not-added", "", model={"architectures": ["New"]}),
]


def all_findings(start):
    found = {each.code.removeprefix("vllm-"): each for each in servepin_mend(start).findings}
    return {**found, **findings(start)}


def troubles(start):
    return {code for code, finding in findings(start).items() if finding.severity != "note"}


@pytest.mark.slow
@pytest.mark.parametrize(("code", "flags", "env", "shape", "model", "options"), CASES)
def test_each_way_of_a_fix_leaves_a_good_launch(code, flags, env, shape, model, options):
    write_model(**model)
    start = launch(flags, env, machine(**shape), options)
    fix = all_findings(start)[code].fix
    for number, way in enumerate(ways(fix)):
        after = follow(way, start)
        # A second choice may run fewer ranks, and so may the only one that the model allows.
        fewer_ranks = number > 0 or "-tp 1`" in way
        assert troubles(after) <= ({"idle-nodes"} - {code} if fewer_ranks else set()), way
        assert not servepin_mend(after).refuse, way


def test_groups_of_one_cpu_are_answered_with_one_wide_group():
    write_model(num_attention_heads=40)
    start = launch(env={BIND: "0|1|2|3|4|5|6|7"}, on=machine(nodes=1, cores=16))
    first = ways(findings(start)["surplus-groups"].fix)[0]
    assert first == f"Set {BIND}=0-7"
    assert not findings(follow(first, start))
    assert servepin_mend(start).command == start.command


@pytest.mark.parametrize(
    ("code", "wrong"),
    [
        ("bad-flag", "--tp 2"),
        ("bad-flag", "-tp2"),
        ("bad-flag", "--Tensor-Parallel-Size 2"),
        ("bad-flag", "\N{EN DASH}tp=2"),
        ("bad-flag", "\N{EM DASH}tensor-parallel-size=2"),
        ("config-unread", "'--config=my config.yaml'"),
    ],
)
def test_the_spelling_in_a_fix_is_read(code, wrong):
    write_model()
    Path("my config.yaml").write_text("tensor-parallel-size: 2")
    right = findings(launch(wrong))[code].fix.split("`")[1]
    assert not findings(launch(right))


def test_the_example_for_a_bad_variable_is_a_good_value():
    write_model()
    host = machine(cores=8, smt=1, nodes=3, cpuset="0-16")
    example = findings(launch("-tp 2", {BIND: "0-7:2"}, host))["bad-variable"].fix.split("'")[1]
    assert troubles(launch("-tp 2", {BIND: example}, host)) <= {"idle-nodes"}


def test_a_refused_config_is_read_under_the_name_in_the_fix():
    write_model()
    Path("serve.txt").write_text("tensor-parallel-size: 2")
    fix = findings(launch("--config serve.txt"))["config-refused"].fix
    _, old, new = shlex.split(fix.split("`")[1])
    assert not findings(launch(f"--config {Path(old).rename(new)}"))


def test_a_model_is_known_once_it_is_downloaded():
    start = launch("-tp 2", model="org/name")
    assert "`hf download org/name`" in findings(start)["model-unknown"].fix
    write_model("hf/hub/models--org--name/snapshots/main")
    assert not findings(start)


def test_an_old_release_gets_its_cache_from_the_variable():
    write_model()
    start = launch("-tp 2 --kv-cache-memory-bytes 6G", install("0.11.0+cpu"))
    after = follow(*ways(findings(start)["cache-flag-ignored"].fix), start)
    assert (after.env[CACHE], findings(after)) == ("6", {})


def test_groups_on_held_cores_move_to_free_ones():
    write_model()
    start = beside(launch(options={"node": 0}), launch(env={BIND: "0-2"}))
    assert all_findings(start)["cores-held"].fix.startswith(f"Unset {BIND}")
    mend = servepin_mend(replace(start, env={}))
    assert (mend.env[BIND], [each.code for each in mend.findings]) == ("4-6", ["vllm-derived"])


def test_no_finding_is_left_out():
    in_the_tests_above = {"bad-flag", "config-unread", "bad-variable", "config-refused"}
    in_the_tests_above |= {"model-unknown", "cache-flag-ignored", "cores-held"}
    # The fix of `derived` is "Nothing", and that of `binding-unchecked` is to run `check`.
    without_a_fix = {"derived", "binding-unchecked"}
    covered = {each.values[0] for each in CASES} | in_the_tests_above | without_a_fix
    assert covered == {code.removeprefix("vllm-") for code in servepin_explain()}


ranges = st.tuples(st.integers(0, 33), st.integers(0, 7)).map(lambda r: f"{r[0]}-{r[0] + r[1]}")
HOST = machine(cores=8)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(ranges, min_size=1, max_size=4).map("|".join),
    st.sampled_from(["", "-tp 2", "-pp 2", "-dp 2", "-tp 4"]),
)
def test_following_the_first_fix_again_and_again_ends_well(binding, flags):
    write_model()
    start, followed = launch(flags, {BIND: binding}, HOST), []
    while left := [each for each in findings(start).values() if each.severity != "note"]:
        followed.append(left[0])
        assert len(followed) <= 4, followed
        start = follow(ways(left[0].fix)[0], start)
