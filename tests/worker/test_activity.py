"""Shares that follow activity, and pins that are given up: the rules, and then real processes."""

import itertools
import os
import threading
import time

import pytest

from harness.processes import process_group, report, settle, thread_masks, wait_for
from servepin import Options, Request, plan, read_machine
from servepin._planner.activity import follow_activity
from servepin._worker.placing.activity import ActivityMeter, Usage
from tests.support.machines import write_machine
from tests.support.steps import Kept, codes, placement, ready, serve, skip, widths


def levels(loads, request_seconds=0.02):
    """The level after each half second at these loads."""
    meter = ActivityMeter()
    for load in loads:
        meter.update(Usage(0.5, load / 2, load / 2, round(load / 2 / request_seconds)))
        yield meter.level


@pytest.mark.parametrize(
    ("loads", "request_seconds", "expected"),
    [
        ([0] * 9, 0.02, ""),
        ([0] * 10, 0.02, "idle"),
        ([1] * 2, 0.02, "active"),
        ([1] * 3, 0.02, "busy"),
        ([1] * 3 + [0] * 9, 0.02, "busy"),
        ([0] * 10 + [0.5], 0.02, "active"),
        ([0.12] * 12, 0.02, "light"),
        ([0.12] * 12, 0.001, "idle"),
        ([0.9] * 3, 0.001, "busy"),
    ],
)
def test_levels(loads, request_seconds, expected):
    assert [*levels(loads, request_seconds)][-1] == expected


@pytest.mark.parametrize("period", [2, 7, 12, 25, 60])
def test_traffic_that_comes_and_goes_does_not_keep_changing_the_plan(period):
    an_hour = [*levels(float(step % period == 0) for step in range(7200))]
    holds_a_share = [level != "idle" for level in an_hour]
    assert len([*itertools.groupby(holds_a_share)]) <= 9


@pytest.mark.parametrize(
    ("machine", "workers", "expected"),
    [
        ({"cores": 8}, "busy idle", "8 1~"),
        ({"cores": 8}, "idle idle", "4 4"),
        ({"cores": 8}, "active idle", "4 4"),
        ({"cores": 8}, "busy active", "4 4"),
        ({"cores": 8}, "busy light", "7 1"),
        ({"cores": 8}, "busy light:weight=3", "2 6"),
        ({"cores": 8}, "busy busy:weight=3 idle", "2 6 1~"),
        ({"cores": 8}, "busy:cores=4 idle", "4 4"),
        ({"cores": 8}, "busy idle:pin=1", "8 1"),
        ({"cores": 8}, "busy:workers=2 idle:workers=2", "8 1~"),
        ({"cores": 8, "quota": 4}, "busy idle", "4~ 1~"),
        ({"cores": 2}, "busy idle idle", "2 1~ 1~"),
        ({"cores": 2}, "busy idle busy", "1 1~ 1"),
        ({"cores": 2}, "busy active active", "1~ 1~ 1~"),
        ({"cores": 8, "quota": 1.4}, "busy", "1~"),
        ({"cores": 8, "quota": 1.5}, "busy", "2~"),
        ({"cores": 8, "quota": 1.9}, "busy busy", "1~ 1~"),
    ],
)
def test_plans(tmp_path, machine, workers, expected):
    """Each worker's threads, with `~` if it floats."""
    topology, limits, *_ = read_machine(write_machine(tmp_path, **machine))
    requests = []
    for worker in workers.split():
        activity, _, option = worker.partition(":")
        name, _, value = option.partition("=")
        options = Options(**({name: int(value)} if option else {}))
        requests.append(Request("w", limits, options, activity=activity))
    placements, _ = follow_activity(topology, requests, plan(topology, requests))
    assert " ".join(f"{p.threads}{'' if p.pinned else '~'}" for p in placements) == expected
    pinned_busy = [
        p.cpus for p, r in zip(placements, requests) if p.pinned and r.activity == "busy"
    ]
    assert not any(one & other for one, other in itertools.combinations(pinned_busy, 2))


def keep_serving(work=lambda: time.sleep(0.02)):
    def loop():
        while True:
            with Kept.worker.request():
                work()

    threading.Thread(target=loop, daemon=True).start()


def go_idle():
    ready()
    skip(6)


@pytest.mark.slow
def test_an_idle_model_gives_up_its_share_and_gets_it_back(python):
    model, tokenizer, bls = python().join(), python().join(), python().join()
    for idle in (tokenizer, bls):
        idle(go_idle)
    model(keep_serving)
    wait_for(
        lambda: model(placement) == {"cpus": [0, 1], "nodes": [0], "threads": 2, "pinned": True}
    )
    settle((model, "0-1"))
    bls(keep_serving)
    wait_for(lambda: model(placement)["threads"] == 1 and bls(placement)["pinned"])
    wait_for(lambda: sorted([*thread_masks(model.pid), *thread_masks(bls.pid)]) == ["0", "1"])


@pytest.mark.slow
def test_a_worker_that_does_not_lend_keeps_its_share(python):
    model, kept = python().join(), python().join(lend=False)
    kept(go_idle)
    model(widths, 120)
    assert (thread_masks(model.pid), thread_masks(kept.pid)) == ({"0"}, {"1"})


def test_workers_that_share_a_core_float_as_soon_as_they_have_work(python):
    workers = [python().join() for _ in range(3)]
    sharing = [each for each in workers if each(placement)["cpus"] == workers[2](placement)["cpus"]]
    for each in sharing:
        each(keep_serving)
    settle(*((each, "0-1") for each in sharing))


@pytest.mark.slow
def test_a_pin_that_collides_with_a_stranger_is_given_up_and_tried_again(python):
    def pretend_the_other_cpu_idles():
        from servepin._worker.placing import activity

        # The tests' own load must not hide it. The waiting is measured for real.
        activity.seconds_idle = lambda cpus: time.monotonic()

    remote = python().join(cores=1)
    remote(pretend_the_other_cpu_idles)
    with process_group(["taskset", "-c", "0", "sh", "-c", "while :; do :; done"]):
        remote(keep_serving, lambda: sum(range(100_000)))
        settle((remote, "0-1"), seconds=20)
    assert remote(placement) == {"cpus": [0, 1], "nodes": [0], "threads": 1, "pinned": False}
    assert "pin-given-up" in remote(codes)
    assert "pin-given-up" in str(report("status")[1])
    remote(skip, 121)
    assert remote(placement)["pinned"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to make namespaces")
@pytest.mark.parametrize("shares_a_ledger", [False, True])
def test_a_container_with_the_whole_host_and_its_own_ledger_floats(python, shares_a_ledger):
    if len(os.sched_getaffinity(0)) != 2 or os.cpu_count() != 2:
        pytest.skip("needs a host of two CPUs, all of which the worker may use")
    own_shm = ["sh", "-c", 'mount -t tmpfs none /dev/shm; exec "$@"', "sh"]
    env = {} if shares_a_ledger else {"SERVEPIN_DIR": ""}
    remote = python("unshare", "-mpf", "--mount-proc", *own_shm, **env).join(cores=1)
    assert remote(serve) == (1, [0] if shares_a_ledger else [0, 1])
