import shlex
from dataclasses import replace

import pytest

from servepin.hooks import Launch
from servepin_vllm.plugin import servepin_recognize
from tests.plugin_vllm.launches import BIND, CACHE, NODES, findings, launch, machine, write_model
from tests.support.machines import GIB

GOOD = "0-2|4-6"


def case(expected, flags="-tp 2", bind=GOOD, env=None, shape=None, model=None):
    """`expected` has every code that the launch gets, with some words of its message or fix."""
    env = {**({} if bind is None else {BIND: bind}), **(env or {})}
    name = "+".join(expected) or f"fine: {flags} {bind}"
    return pytest.param(expected, flags, env, shape or {}, model or {}, id=name)


@pytest.mark.parametrize(
    ("expected", "flags", "env", "shape", "model"),
    [
        case({}),
        case({}, bind=None),
        case({}, "-pp 2"),
        case({}, "-dp 2", bind="0-2|4-5"),
        case({}, "-tp 4 --nnodes 2"),
        case({}, "-dp 8 -dpl 2"),
        case({}, "-dp 8 -dpl 0"),
        case({}, "-dp 8 -dpn 5 -tp 2"),
        case({}, "", env={"VLLM_DP_SIZE": "2"}),
        case({}, "", bind="nobind"),
        case({}, "--help"),
        case({"surplus-groups": "CPUs 4-6 would idle"}, ""),
        case({"surplus-groups": "`-pp 2`"}, "", model={"num_attention_heads": 9}),
        case({"surplus-groups": "'0-1|4-5'"}, "-dp 2", "0|1|4|5", {NODES: "0,0", CACHE: "1"}),
        case({"missing-groups": "`-tp 2`, or set " + BIND + "='0|1|4|5' "}, "-tp 4"),
        case({"missing-groups": "4 ranks"}, "-tp 2 -pcp 2"),
        case({"empty-group": "group 1"}, bind="0-2|6-4", env={CACHE: "1"}),
        case({"empty-group": "auto picks nodes"}, "", None, shape={"mask": "4-7"}),
        case({"unequal-groups": "2 to 3 CPUs"}, bind="0-2|4-5"),
        case({"overlapping-groups": "CPUs 1,"}, "-tp 3", "0-1|1-2|4-5", {CACHE: "1"}),
        case({"sibling-cpus": "on 2 cores"}, bind="0,8|4,12"),
        case({"sibling-cpus": "CPUs 0,8"}, "-tp 3", "0|8|4", {CACHE: "1"}),
        case({"group-spans-nodes": "nodes 0-1"}, "", "0-6"),
        case({"cpus-outside-limits": "CPUs 6,"}, shape={"cpuset": "0-5"}),
        case({"cpus-outside-limits": "CPUs 99,"}, bind="0-2|4-5,99"),
        case({"idle-nodes": "CPUs 4-7,12-15 would idle"}, "", None),
        case({"no-front-end-core": "all 8"}, bind="0-3|4-7"),
        case({"no-front-end-core": "Unset"}, bind=None, env={"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}),
        case({"over-quota": "6 threads under a CPU quota of 2.5"}, shape={"quota": 2.5}),
        case({"over-quota": "3 threads"}, "", None, shape={"quota": 2}),
        case({"over-quota": "8 threads"}, "", "nobind", shape={"quota": 2}),
        case({"threads-overridden": "=2"}, env={"OMP_NUM_THREADS": "2"}),
        case({"binding-ignored": "ray"}, "-tp 2 --distributed-executor-backend ray"),
        case({"binding-ignored": "=0"}, "", "0-2", {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}),
        case({"too-few-nodes": "sees 2"}, "-tp 4", None),
        case({"no-memory-node": "Replica 1"}, "-dp 2", "0|1", shape={"nodes": 1}),
        case({"remote-memory": "ranks 0-1"}, "-dp 2", "4-6|0-2"),
        case({"tp-heads": "`-tp 1 -pp 2`"}, model={"num_attention_heads": 9}),
        case({"tp-heads": "3 key-value heads"}, model={"num_key_value_heads": 3}),
        case({"tp-heads": "9 attention"}, model={"text_config": {"num_attention_heads": 9}}),
        case({"tp-heads": "25 attention"}, model={"num_attention_heads": None, "n_head": 25}),
        case({"tp-heads": "7 attention"}, """-tp 2 --hf-overrides '{"num_attention_heads": 7}'"""),
        case({"tp-width": "1001"}, model={"intermediate_size": 1001}),
        case({"tp-width": "32000"}, "-tp 3", "0|1|4", {CACHE: "1"}, model={"vocab_size": 31990}),
        case({"tp-all-reduce": "`-tp 3 -pp 2`"}, "-tp 6", "0|1|2|4|5|6", {CACHE: "1"}),
        case({"node-overflow": "2 ranks"}, "-tp 4", "0|1|4|5"),
        case({}, "-tp 4 --gpu-memory-utilization 0.4", "0|1|4|5"),
        case({}, "-tp 4", "0|1|4|5", {CACHE: "6"}, model={"weights": 8 * GIB}),
        case(
            {"node-overflow": "=3."}, "-tp 4", "0|1|4|5", {CACHE: "7"}, model={"weights": 8 * GIB}
        ),
        case({"node-overflow": "17.0 GiB"}, "-tp 2 --kv-cache-memory-bytes 17G"),
        case({"node-overflow": "leave nothing"}, model={"weights": 31 * GIB}),
        case({"node-overflow": "smaller model"}, "-dp 2", model={"weights": 17 * GIB}),
        case({"cgroup-overflow": "2 ranks"}, shape={"memory_limit": 8 * GIB}),
        case({"cgroup-overflow": "=1."}, env={CACHE: "4"}, shape={"memory_limit": 8 * GIB}),
        case({"cache-set-twice": "2.0 GiB"}, "-tp 2 --kv-cache-memory-bytes 2G", env={CACHE: "4"}),
        case({"model-unknown": "count as zero"}, model={"weights": 0}),
        case({"bad-flag": "`-tp 2`"}, "--tp 2"),
        case({"bad-flag": "cannot be '0'"}, "-tp 0"),
        case({"bad-flag": "has no value"}, "-tp --port 1"),
        case({"bad-flag": "--config FILE"}, "--config"),
        case({"bad-variable": "'AUTO'"}, bind="AUTO"),
        case({"bad-variable": "whole GiB"}, env={CACHE: "4.5"}),
        case({"bad-variable": NODES}, env={NODES: "0-1"}),
    ],
)
def test_findings(expected, flags, env, shape, model):
    write_model(**model)
    found = findings(launch(flags, env, machine(**shape)))
    assert set(found) == set(expected)
    for code, words in expected.items():
        assert words in str(found[code])


@pytest.mark.parametrize(
    ("command", "ours"),
    [
        ("vllm serve m", True),
        ("/opt/my\\ env/bin/vllm serve", True),
        ("python3.12 -u -m vllm.entrypoints.openai.api_server --model m", True),
        ("python -mvllm.entrypoints.openai.api_server", True),
        ("python -m vllm.entrypoints.cli.main serve m", True),
        ("python /venv/bin/vllm serve m", True),
        ("uv run --with vllm vllm serve m", True),
        ("vllm chat", False),
        ("vllm bench serve", False),
        ("vllm", False),
        ("python -m vllm.entrypoints.cli.main chat", False),
        ("python train.py vllm serve", False),
        ("numactl -N0 env A=1 vllm serve m", True),
        ("echo vllm serve", False),
    ],
)
def test_recognition(command, ours):
    given = Launch.parse(shlex.split(command), {}, machine())
    assert servepin_recognize(given) == ("vllm" if ours else None)


def test_the_module_form_takes_its_model_from_a_flag():
    write_model(num_attention_heads=9)
    command = ("python", "-m", "vllm.entrypoints.openai.api_server", "--model=model", "-tp", "2")
    assert set(findings(replace(launch(), command=command))) == {"tp-heads"}
