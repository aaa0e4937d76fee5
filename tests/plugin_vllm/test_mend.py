import shlex

import pytest

from servepin import CpuSet, read_machine
from servepin_vllm.plugin import servepin_mend
from tests.plugin_vllm.launches import (
    BIND,
    CACHE,
    NODES,
    beside,
    findings,
    launch,
    machine,
    mended,
    write_model,
)
from tests.support.machines import GIB


def case(name, line, flags="", env=None, options=None, shape=None, model=None):
    """`line` has the binding, memory nodes and cache (`.` for none), then the added flags."""
    return pytest.param(line, flags, env, options, shape or {}, model or {}, id=name)


@pytest.mark.parametrize(
    ("line", "flags", "env", "options", "shape", "model"),
    [
        case("nothing set", "0-2|4-6 0,1 7 -tp 2"),
        case("auto", "0-2|4-6 0,1 7 -tp 2", env={BIND: "auto"}),
        case("a blank binding", "0-2|4-6 0,1 7 -tp 2", env={BIND: ""}),
        case("nine heads", "0-2|4-6 0,1 7 -pp 2", model={"num_attention_heads": 9}),
        case(
            "two heads on four nodes",
            "0-2|4-6|8-10|12-14 0,1,2,3 7 -tp 2 -pp 2",
            shape={"nodes": 4},
            model={"num_attention_heads": 2},
        ),
        case("one layer", "0-3 0 7", model={"num_attention_heads": 9, "num_hidden_layers": 1}),
        case("the user's groups", "0-3|4-7 0,1 7 -tp 2", env={BIND: "0-3|4-7"}),
        case("the user's -tp", "0-2 0 7", "-tp 1"),
        case("the user's -pp", "0-2|4-6 0,1 7", "-pp 2"),
        case("two ranks a node", "0|1|4|5 0,0,1,1 3", "-tp 4"),
        case("replicas on one node", "0|1 0,0 3", "-dp 2", shape={"nodes": 1}),
        case("two hosts", "0-2|4-6 0,1 7", "-tp 4 -n 2"),
        case("the user's nodes", "4-6 1 7", env={NODES: "1"}),
        case("the user's order of nodes", "4-6|0-2 1,0 7", "-dp 2", env={NODES: "1,0"}),
        case("the user's cache", "0-2|4-6 0,1 . -tp 2", "--kv-cache-memory-bytes 2G"),
        case("the user's fraction", "0-2|4-6 0,1 . -tp 2", "--gpu-memory-utilization 0.5"),
        case("the user's threads", "0-1|4-5 0,1 7 -tp 2", env={"OMP_NUM_THREADS": "2"}),
        case("no reserve", "0-3|4-7 0,1 7 -tp 2", env={"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}),
        case("--reserve", "0-1|4-5 0,1 7 -tp 2", options={"reserve": 3}),
        case("--node", "4-6 1 7", options={"node": 1}),
        case("--cores", "0 0 3", options={"cores": 2}),
        case("--smt", "0-2,8-10|4-6,12-14 0,1 7 -tp 2", options={"smt": True}),
        case("a mask on node 1", "4-6 1 7", shape={"mask": "4-7"}),
        case("a sliver of node 1", "0-3 0 7", shape={"cpuset": "0-4"}),
        case("one core", "3 0 7", shape={"cpuset": "3"}),
        case("a quota, pinned", "0-1 0 7", options={"pin": "on"}, shape={"quota": 3}),
        case("large weights", "0-2|4-6 0,1 3 -tp 2", model={"weights": 20 * GIB}),
        case("a memory limit", "0-2|4-6 0,1 1 -tp 2", shape={"memory_limit": 6 * GIB}),
        case(
            "under 1 GiB",
            "0-2|4-6 0,1 . -tp 2 --kv-cache-memory-bytes 512M",
            shape={"memory_limit": 3 * GIB},
            model={"weights": GIB},
        ),
    ],
)
def test_what_run_fills_in(line, flags, env, options, shape, model):
    write_model(**model)
    given = launch(flags, env, machine(**shape), options)
    mend = servepin_mend(given)
    variables = [mend.env.get(name, ".") for name in (BIND, NODES, CACHE)]
    assert mend.command[: len(given.command)] == given.command
    assert " ".join([*variables, *mend.command[len(given.command) :]]) == line
    final = mended(given)
    assert not [finding for finding in findings(final).values() if finding.severity == "error"]
    assert mended(final) == final


@pytest.mark.parametrize(("flags", "threads"), [("", "4"), ("-tp 2", "2")])
def test_under_a_quota_the_pool_is_sized_and_not_pinned(flags, threads):
    write_model()
    given = launch(flags, on=machine(quota=4.5))
    mend = servepin_mend(given)
    assert (mend.env[BIND], mend.env["OMP_NUM_THREADS"]) == ("nobind", threads)
    assert not mend.claim.placement.pinned
    assert not findings(mended(given))


def test_nobind_is_kept_and_the_process_is_confined_instead():
    write_model()
    mend = servepin_mend(launch(env={BIND: "nobind"}, options={"node": 1}))
    assert mend.env == {BIND: "nobind", "OMP_NUM_THREADS": "3", NODES: "1", CACHE: "7"}
    assert (mend.claim.confine, str(mend.claim.placement.cpus)) == (True, "4-7")


def test_the_front_end_gets_a_slow_core_of_a_hybrid_cpu(shared):
    laptop = read_machine(shared / "machines/20em64t-hybrid-1p6c2t+2ca4co1t.tar.gz")
    mend = servepin_mend(launch(on=laptop))
    assert mend.env[BIND] == "0,2,4,6,8,10"
    assert mend.claim.placement.cpus == CpuSet.parse("0,2,4,6,8,10,19")


@pytest.mark.parametrize(
    ("flags", "env", "options", "ways"),
    [
        ("-tp 1", {BIND: "0-3|4-7"}, {}, ["`-tp 2`", f"{BIND}=0-3"]),
        ("-tp 4", {BIND: "0-3|4-7"}, {}, ["`-tp 2`", f"{BIND}='0-1|2-3|4-5|6-7'"]),
        ("-dp 2", {BIND: "0|1|2"}, {}, [f"{BIND}='0|1'"]),
        ("-tp 5", {}, {}, ["`-tp 1 -pp 5`"]),
        ("--kv-cache-memory-bytes 1G", {CACHE: "2"}, {}, [f"Unset {CACHE}", "remove `--kv"]),
        ("", {BIND: "0-3"}, {"cores": 2}, ["Remove --cores 2", f"unset {BIND}"]),
        ("", {BIND: "0-3"}, {"node": 1}, ["Remove --node 1", f"unset {BIND}"]),
        ("", {BIND: "0-3"}, {"cpus": "0-1"}, ["Remove --cpus 0-1", f"unset {BIND}"]),
        ("", {NODES: "0"}, {"node": 1}, ["Remove --node 1", f"unset {NODES}"]),
    ],
)
def test_contradictions_are_refused_with_both_ways_out(flags, env, options, ways):
    write_model()
    given = launch(flags, env, options=options)
    mend = servepin_mend(given)
    assert (mend.refuse, mend.command, mend.claim) == (True, given.command, None)
    shown = [*findings(given).values(), *mend.findings]
    assert any(all(way in finding.fix for way in ways) for finding in shown)


@pytest.mark.parametrize("options", [{"cores": 2}, {"cores": 4}, {"node": 1, "cores": 2}])
def test_two_servers_get_different_cores_and_caches_that_fit_together(options):
    write_model()
    first = launch(options=options)
    one, two = servepin_mend(first), servepin_mend(beside(first, first))
    assert not one.claim.placement.cpus & two.claim.placement.cpus
    assert CpuSet.parse(two.env[BIND]) < two.claim.placement.cpus
    assert int(one.env[CACHE]) == int(two.env[CACHE]) == 2 * options["cores"] - 1


def test_a_second_server_is_told_who_holds_the_cores():
    write_model()
    derived = servepin_mend(beside(launch(), launch()))
    assert "vllm holds CPUs 0-7" in " ".join(map(str, derived.findings))
    explicit = servepin_mend(beside(launch(), launch(env={BIND: "8-9"})))
    assert "vllm holds: CPUs 0-1" in " ".join(map(str, explicit.findings))


def test_flags_go_before_a_double_dash():
    write_model("m")
    assert shlex.join(mended(launch("-- m", model="")).command) == "vllm serve -tp 2 -- m"


def test_ranks_that_ray_places_are_left_alone():
    given = launch("-tp 4 --distributed-executor-backend ray")
    assert mended(given) == given
    assert servepin_mend(given).claim is None
