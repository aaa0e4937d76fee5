"""The rules of lending that need no process: who may be asked, what is chosen and learned."""

import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation.node import Node, Service
from benchmarks.simulation.workload import Model, fixed_split, poisson
from servepin import CpuSet, Options, Request, plan, read_machine
from servepin._ledger.records import Assignment
from servepin._lending.groups import find_groups
from servepin._lending.policy import HOLD, Lender, Neighbourhood, longest_wait
from servepin._lending.timings import Timings
from tests.support.machines import write_machine

NOW = 1000.0


def idle(seconds=10.0, threads=1, **fields):
    """A lender that has been idle for that long, and that met the borrower's present request."""
    lender = Lender(threads)
    vars(lender).update(free=True, idle_since=NOW - seconds, service=0.01, met=0)
    vars(lender).update(fields)
    return lender


def busy(threads=1, **fields):
    return idle(threads=threads, free=False, busy=True, **fields)


def choose(lenders, widths=(2,), span=0.001, own=1, held=()):
    """The choice of a borrower that has watched them for a second, so `starts` is a rate."""
    neighbourhood = Neighbourhood(own, lenders)
    neighbourhood._watched = 1.0
    return neighbourhood.choose(widths, lambda _: span, NOW, held)


@pytest.mark.parametrize(
    ("lender", "span", "width"),
    [
        pytest.param(idle(), 0.001, 2, id="idle"),
        pytest.param(busy(), 0.001, 1, id="busy"),
        pytest.param(idle(free=False), 0.001, 1, id="lent to a third"),
        pytest.param(idle(HOLD / 2), 0.001, 1, id="between two requests"),
        pytest.param(idle(HOLD / 2, met=-2), 0.001, 2, id="one client that alternates"),
        pytest.param(idle(2 * HOLD, starts=80), 0.001, 2, id="frequent requests, one operator"),
        pytest.param(idle(2 * HOLD, starts=80), 0.02, 1, id="frequent requests, whole request"),
        pytest.param(idle(5, starts=80), 0.02, 2, id="frequent requests that have stopped"),
        pytest.param(idle(59), 2.0, 1, id="seconds from milliseconds"),
        pytest.param(idle(61), 2.0, 2, id="idle for a minute"),
        pytest.param(idle(1, service=2.0), 2.0, 2, id="seconds from seconds"),
    ],
)
def test_whether_one_neighbour_is_borrowed(lender, span, width):
    assert choose([lender], span=span)[0] == width


def test_a_worker_that_shares_the_borrowers_core_must_be_idle():
    assert choose([idle(threads=0), idle()]) == (2, [0, 1])
    assert choose([busy(threads=0), idle()]) == (1, [])


def test_lenders_that_are_held_are_kept_before_nearer_ones():
    assert choose([idle(), idle(), idle()], held=[2]) == (2, [2])


@pytest.mark.parametrize(
    ("rested_after", "other", "chosen"),
    [
        pytest.param(99, idle(free=False), [0], id="it rests at times, and another rests now"),
        pytest.param(99, busy(), [], id="requests may be queued"),
        pytest.param(50, idle(free=False), [], id="a saturated model beside an idle one"),
    ],
)
def test_a_worker_that_has_just_finished_is_borrowed_only_with_no_queue(
    rested_after, other, chosen
):
    just_finished = idle(HOLD / 2, requests=100, rested_after=rested_after)
    assert choose([just_finished, other])[1] == chosen


@pytest.mark.parametrize(("borrows", "width"), [(True, 4), (False, 8)])
def test_room_is_left_only_for_busy_neighbours_that_borrow(borrows, width):
    lenders = [*(busy(borrows=borrows) for _ in range(3)), *(idle() for _ in range(12))]
    assert choose(lenders, widths=(16, 8, 4, 2))[0] == width


times = st.floats(1e-4, 5)
any_lender = st.builds(
    idle, times, st.integers(1, 4), starts=st.floats(0, 200), service=times, free=st.booleans()
)


@given(st.lists(any_lender, min_size=1, max_size=8), times)
def test_a_choice_is_supplied_by_free_lenders_with_none_to_spare(lenders, span):
    width, chosen = choose(lenders, (16, 8, 4), span, own=2)
    assert all(lenders[index].free for index in chosen)
    threads = [2, *(lenders[index].threads for index in chosen)]
    assert sum(threads[:-1]) < width <= sum(threads) if chosen else width == 2


def test_an_owners_wait_is_bounded():
    assert [longest_wait(service) for service in (0, 0.05, 99)] == [0.025, 0.1, 0.25]


def widths_run(seconds_at, requests, timings=None):
    """The widths of a worker that always gets the widest that it finds useful."""
    timings, noise, widths = timings or Timings(1), random.Random(1), []
    timings.offer((2, 4, 8, 16))
    for _ in range(requests):
        widths.append(max(timings.useful, default=1))
        timings.record(widths[-1], seconds_at(widths[-1]) * noise.lognormvariate(0, 0.02))
    return widths


def test_a_model_that_scales_reaches_the_widest_team_within_thirty_requests():
    assert set(widths_run(lambda width: 1 / width, 100)[30:]) == {16}


def test_no_wider_team_is_tried_after_one_that_saved_little():
    widths = widths_run({1: 1.0, 2: 0.6, 4: 0.52}.get, 400)
    assert set(widths[20:]) == {4}


def test_a_useless_width_is_tried_again_ever_more_seldom():
    widths = widths_run(lambda width: 1.0, 3000)
    assert widths[:1000].count(2) > widths[1000:].count(2) > 0
    assert widths.count(1) > 0.97 * len(widths)


def test_a_bad_first_moment_is_no_lasting_verdict():
    timings = Timings(1)
    assert widths_run(lambda width: 1.0 * width, 30, timings)[-1] == 1
    assert widths_run(lambda width: 1 / width, 120, timings)[-1] == 16


def test_cold_runs_do_not_set_the_usual_time():
    timings = Timings(1)
    for seconds in (5.0, 0.5, 0.01, 0.01):
        timings.record(1, seconds)
    assert timings.service == pytest.approx(0.01)


def groups_of(root, workers, options=Options(), **machine):  # noqa: B008
    """The first worker's placement, what it may borrow, and its widest team."""
    topology, limits, *_ = read_machine(write_machine(root, **machine))
    requests = [Request("w", limits, options), *[Request("w", limits)] * (workers - 1)]
    quota = "group" if limits.tight_quotas else ""
    placements = plan(topology, requests).placements
    assignments = {
        str(slot): Assignment(each, slot, True, quota, ()) for slot, each in enumerate(placements)
    }
    return placements[0], *find_groups(topology, requests[0], "0", assignments)


def test_groups_stay_on_the_node_nearest_cache_first(tmp_path):
    own, groups, widest = groups_of(tmp_path, 8, nodes=2, cores=8, smt=2, l3_cores=4)
    assert (str(own.cpus), widest) == ("0-1", 8)
    assert [str(CpuSet(group.cpus)) for group in groups] == ["2-3", "4-5", "6-7"]


def test_explicit_cpus_bound_the_groups(tmp_path):
    own, groups, widest = groups_of(tmp_path, 4, Options(cpus=CpuSet.parse("0-3")), cores=8)
    assert CpuSet.union([own.cpus, *(CpuSet(g.cpus) for g in groups)]) == CpuSet.parse("0-3")
    assert widest == 4


@pytest.mark.parametrize("workers", [2, 4, 6])
def test_a_quota_bounds_the_width(tmp_path, workers):
    _, groups, widest = groups_of(tmp_path, workers, cores=16, quota=4.2)
    assert widest == 4
    assert not any(group.cpus for group in groups)


@pytest.mark.parametrize("checkpoints", [True, False])
def test_simulated_lending_repeats_and_wins_one_client_without_losing_saturation(checkpoints):
    model = Model(0.02, serial=0.2, outside=0.002)

    def rate(clients):
        service = Service(model, 2, 1, clients=clients)
        Node([service], checkpoints).run(4)
        return len(service.latencies(since=1)) / 3 * (model.time(1) + model.outside)

    assert rate(1) == rate(1) > 1.4
    assert rate(4) > 2 * 0.96


def test_simulated_checkpoints_halve_the_latency_of_sixteen_workers_at_a_middling_load():
    model = Model(0.1, serial=0.03, per_thread=0.001)
    service = Service(model, 16, 4, poisson(230, 3.5))
    Node([service], checkpoints=True).run(3.5)
    assert fmean(service.latencies(since=2.5)) < 0.55 * fmean(
        fixed_split(model, 16, 4, service.requests)
    )
