"""Ray Serve, always in a network namespace with loopback alone."""

import pytest

from harness.processes import thread_masks, wait_for
from tests.run_any.support.servers import start_ray
from tests.run_any.support.serving import (
    EXAMPLES,
    has_two,
    have_disjoint_masks,
    workers,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.timeout(900)]
ROWS = {"rows": [[0.1] * 20, [0.9] * 20]}


def test_the_examples_replicas_get_a_core_each_and_answer_as_stock_does(serve):
    folder = EXAMPLES / "ray_serve"
    assert "servepin" not in (folder / "app.py").read_text()
    stock = start_ray(serve, None, {}, "app:app", cwd=folder, stock=True)
    expected, *_ = stock.ask_until(bool, body=ROWS, seconds=300).values()
    serve.stop_all()

    answers = start_ray(serve, None, {}, "app:app", cwd=folder).ask_until(
        has_two, 4, ROWS, seconds=300
    )
    wait_for(lambda: have_disjoint_masks(answers), 30)
    assert {pid: w["name"] for pid, w in workers().items()} == dict.fromkeys(answers, "Scorer")
    assert [answer["scores"] for answer in answers.values()] == [expected["scores"]] * 2


@pytest.mark.parametrize("workload", ["xgboost_booster", "unknown"])
def test_a_replica_borrows_from_an_idle_one_despite_rays_own_thread_count(serve, workload):
    server = start_ray(serve, None, {"WORKLOAD": workload, "REPLICAS": 2, "SERVEPIN_LEND": 1})
    server.ask_until(has_two, clients=4, seconds=300)
    server.ask_until(lambda answers: any(a["busy_threads"] == 2 for a in answers.values()))
    assert [worker["threads"] for worker in workers().values()] == [1, 1]


def test_a_lone_replica_keeps_to_its_grant(serve):
    env = {"WORKLOAD": "xgboost_booster", "REPLICAS": 1, "SERVEPIN_LEND": 1}
    server = start_ray(serve, None, env)
    (pid,) = server.ask_until(bool, seconds=300)
    assert {answer["busy_threads"] for _ in range(10) for answer in server.ask()} == {1}
    assert thread_masks(pid) in ({"0"}, {"1"})
