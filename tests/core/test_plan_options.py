"""What each option, a GPU and a fixed claim do to a plan."""

import random

import pytest

from servepin import CpuSet, Quota, plan
from tests.core.invented import awkward_topology, cpus, limits, request, seated, topology

ONE_NODE = topology("pppppppp", smt=2)  # core n is CPUs n and n + 8
TWO_NODES = topology("pppppppp", "pppppppp")
QUOTA = limits(ONE_NODE, quota=4.4)


def described(machine, *settings):
    made = plan(machine, [request(machine, **each) for each in settings])
    shown = [f"{'' if p.pinned else '~'}{p.cpus}/{p.threads}" for p in made.placements]
    return " ".join(shown + [f"{f.severity}:{f.code}" for f in made.findings])


CASES = {  # CPUS/THREADS, with ~ for a worker that floats
    "weight": (ONE_NODE, [{"weight": 3}, {}], "0-5/6 6-7/2"),
    "a tiny weight keeps a core": (ONE_NODE, [{"weight": 1e6}, {"weight": 0.001}], "0-6/7 7/1"),
    "cores": (ONE_NODE, [{"cores": 2}, {}], "0-1/2 2-7/6"),
    "cores stay on one node": (TWO_NODES, [{"cores": 8}], "0-7/8"),
    "cores spread evenly over nodes": (TWO_NODES, [{"cores": 10}], "0-4,8-12/10"),
    "cpus": (ONE_NODE, [{"cpus": cpus("2-3")}, {}], "2-3/2 0-1,4-7/6"),
    "cpus that are siblings": (ONE_NODE, [{"cpus": cpus("1,9-10")}], "1,10/2"),
    "cpus cut": (ONE_NODE, [{"cpus": cpus("15-20")}], "15/1 warning:cpus-outside-limits"),
    "cpus dropped": (ONE_NODE, [{"cpus": cpus("99")}], "0-7/8 error:cpus-outside-limits"),
    "node": (TWO_NODES, [{"node": cpus("1")}, {}], "8-15/8 0-7/8"),
    "node dropped": (TWO_NODES, [{"node": cpus("5")}], "0-15/16 error:node-outside-limits"),
    "smt": (ONE_NODE, [{"smt": True}, {}], "0-3,8-11/8 4-7/4"),
    "smt on half cores": (ONE_NODE, [{"smt": True, "cpus": cpus("0-3,8")}], "0-3,8/5"),
    "smt and cores": (ONE_NODE, [{"smt": True, "cores": 2}], "0-1,8-9/4"),
    "reserve": (ONE_NODE, [{"reserve": 2}, {}], "0-2/3 3-5/3"),
    "reserve counts once": (ONE_NODE, [{"reserve": 2}] * 2, "0-2/3 3-5/3"),
    "reserve takes slow cores": (topology("ee pp"), [{"reserve": 2}] * 2, "2/1 3/1"),
    "reserve too large": (ONE_NODE, [{"reserve": 8}], "0/1 warning:reserve-too-large"),
    "workers": (ONE_NODE, [{"workers": 4}], "0-1/2"),
    "more than announced": (ONE_NODE, [{"workers": 1}] * 2, "0-3/4 4-7/4"),
    "pin off": (ONE_NODE, [{"pin": False}, {}], "~0-15/4 0-3/4"),
    "too many float": (topology("p"), [{"pin": False}] * 2, "~0/1 ~0/1 warning:cores-shared"),
    "a thread count is a cap": (ONE_NODE, [{"max_threads": 1}, {}], "0/1 1-7/7"),
    "and is never a floor": (ONE_NODE, [{"max_threads": 64}], "0-7/8"),
    "lend and strict": (ONE_NODE, [{"lend": False, "strict": True}], "0-7/8"),
    "quota": (ONE_NODE, [{"within": QUOTA}] * 2, "~0-15/2 ~0-15/2 note:not-pinned"),
    "half a CPU of quota is a thread": (
        ONE_NODE,
        [{"within": limits(ONE_NODE, quota=4.5)}] * 2,
        "~0-15/3 ~0-15/2 note:not-pinned",
    ),
    "quota and pin": (ONE_NODE, [{"within": QUOTA, "pin": True}], "0-3/4"),
    "quota and cpus": (ONE_NODE, [{"within": QUOTA, "cpus": cpus("2-7")}], "2-5/4"),
    "quota and reserve": (ONE_NODE, [{"within": QUOTA, "pin": True, "reserve": 1}], "0-2/3"),
    "quota as wide as the cpuset": (
        ONE_NODE,
        [{"within": limits(ONE_NODE, cpus("0-3"), quota=4)}],
        "0-3/4",
    ),
    "pod on a whole host": (
        ONE_NODE,
        [{"within": limits(ONE_NODE, shared_host=True)}] * 2,
        "~0-15/4 ~0-15/4 note:not-pinned",
    ),
    "gpu": (TWO_NODES, [{"gpu": "0", "gpu_node": 1}, {}], "~8-15/4 0-15/16"),
    "gpu with cores": (TWO_NODES, [{"gpu": "0", "gpu_node": 1, "cores": 2}], "8-9/2"),
    "gpus divide a node": (TWO_NODES, [{"gpu": "0", "gpu_node": 0}] * 3, "~0-7/2 ~0-7/2 ~0-7/2"),
    "gpu unknown": (TWO_NODES, [{"gpu": "0"}], "~0-15/4 note:gpu-node-unknown"),
    "gpu out of reach": (
        TWO_NODES,
        [{"gpu": "0", "gpu_node": 1, "within": limits(TWO_NODES, cpus("0-1"))}],
        "~0-1/2 warning:gpu-node-not-allowed",
    ),
}


@pytest.mark.parametrize(("machine", "settings", "expected"), CASES.values(), ids=CASES)
def test_option(machine, settings, expected):
    assert described(machine, *settings) == expected


def test_containers_divide_their_own_quota_and_their_pods():
    def container(name, own):
        return {"within": limits(TWO_NODES, quotas=(Quota(name, own), Quota("pod", 7)))}

    requests = [request(TWO_NODES, **container(*each)) for each in [("a", 2), ("a", 2), ("b", 9)]]
    assert [each.threads for each in plan(TWO_NODES, requests).placements] == [1, 1, 5]


def test_no_requests_give_an_empty_plan():
    assert plan(ONE_NODE, []) == ((), ())


def test_gpu_workers_take_nothing_from_the_others():
    for seed in range(100):
        rng = random.Random(seed)
        machine = awkward_topology(rng)
        others, node = [request(machine)] * rng.randint(1, 6), rng.choice(list(machine.nodes))
        gpu, *placed = plan(machine, [request(machine, gpu="0", gpu_node=node), *others]).placements
        assert tuple(placed) == plan(machine, others).placements
        assert (gpu.cpus, gpu.nodes, gpu.pinned) == (
            machine.nodes[node].cpus,
            CpuSet([node]),
            False,
        )


def test_a_fixed_claim_never_moves_and_others_keep_off_its_cores():
    for seed in range(100):
        rng = random.Random(seed)
        machine = awkward_topology(rng)
        claim = request(machine, "vllm", fixed=True, cores=rng.randint(1, len(machine.cores)))
        (claim,) = seated(machine, [claim])
        held = set(machine.cores_in(claim.previous.cpus))
        made = plan(machine, [*[request(machine, smt=True)] * rng.randint(1, 9), claim])
        assert made.placements[-1] == claim.previous
        if len(held) < len(machine.cores):
            assert not any(held & set(machine.cores_in(p.cpus)) for p in made.placements[:-1])
        else:
            assert f"vllm holds CPUs {claim.previous.cpus}" in made.concerns[0][0].message


def test_a_fixed_claim_counts_against_the_quota():
    claim = seated(ONE_NODE, [request(ONE_NODE, within=QUOTA, fixed=True, cores=3)])
    made = plan(ONE_NODE, [*claim, request(ONE_NODE, within=QUOTA)])
    assert [each.threads for each in made.placements] == [3, 1]
