"""Servers that servepin knows, around a runtime that it does not."""

import re
import sys

import pytest

from harness.processes import thread_masks, wait_for
from tests.run_any.support.servers import (
    start_bentoml,
    start_celery,
    start_gunicorn,
    start_kserve,
    start_litserve,
    start_ray,
)
from tests.run_any.support.serving import (
    assert_two_placed_workers,
    faults,
    gunicorn,
    has_two,
    have_disjoint_masks,
    on_both_cores,
    python_in,
    stock_answer,
    workers,
)

pytestmark = pytest.mark.slow
UNKNOWN = {"WORKLOAD": "unknown"}
UVICORN_WORKER = ["-k", "uvicorn.workers.UvicornWorker"]


def assert_cleared(server, codes):
    wait_for(lambda: not codes & faults(server).keys(), 60, f"the end of {codes}")


@pytest.mark.parametrize(
    "start_server",
    [
        start_gunicorn,
        start_celery,
        pytest.param(start_litserve, marks=pytest.mark.extended),
        pytest.param(start_bentoml, marks=pytest.mark.extended),
        pytest.param(start_kserve, marks=pytest.mark.extended),
        pytest.param(start_ray, marks=pytest.mark.extended),
    ],
    ids=lambda start: start.__name__.removeprefix("start_"),
)
@pytest.mark.timeout(900)
def test_two_workers_are_placed_and_the_doctors_first_fixes_work(serve, tmp_path, start_server):
    stock = start_server(serve, tmp_path / "stock", UNKNOWN, stock=True)
    answer, _ = stock.ask_until(has_two, clients=4, seconds=240).values()
    # Ray holds its replicas to one thread, which leaves nothing for the doctor to find.
    found = faults(stock) if start_server is start_ray else wait_for(lambda: faults(stock), 60)
    serve.stop_all()

    cured_by_run = set()
    for code, fix in found.items():
        first_fix = re.search(r"servepin run|(\w+_THREADS)=(\d+)", fix)
        assert first_fix, fix
        if first_fix[1] is None:
            cured_by_run.add(code)
            continue
        env = {**UNKNOWN, first_fix[1]: first_fix[2]}
        fixed = start_server(serve, tmp_path / code, env, stock=True)
        fixed.ask_until(has_two, clients=4, seconds=240)
        assert_cleared(fixed, {code})
        serve.stop_all()

    server = start_server(serve, tmp_path / "placed", UNKNOWN)
    server.ask_until(bool, seconds=240)
    assert_two_placed_workers(server, answer["answer"])
    assert_cleared(server, cured_by_run)


def test_the_count_in_gunicorns_config_file_keeps_room_for_the_second_worker(serve):
    server = serve(
        gunicorn(python_in("models"), "-c", "two_workers.conf.py"), env={"WORKLOAD": "xgboost"}
    )
    (first,) = server.ask_until(bool)
    assert thread_masks(first) in ({"0"}, {"1"})
    assert list(workers()) == [first]


@pytest.mark.parametrize(
    "flags", [["--threads", 2], UVICORN_WORKER, ["-k", "asgi"]], ids=["gthread", "uvicorn", "asgi"]
)
@pytest.mark.extended
def test_gunicorns_other_workers_are_placed(serve, flags):
    app = "wsgi_app:app" if "--threads" in flags else "asgi_app:app"
    command = gunicorn(sys.executable, "-w", 2, *flags, app=app)
    server = serve(command, env=UNKNOWN, path="/on-the-loop")
    assert server.ask_until(have_disjoint_masks, clients=4).keys() == workers().keys()
    (answer,) = server.ask()
    assert answer["busy_threads"] == 1
    assert answer["answer"] == pytest.approx(stock_answer(sys.executable, **UNKNOWN))


def test_work_that_leaves_the_event_loop_keeps_the_whole_share(serve):
    command = gunicorn(sys.executable, *UVICORN_WORKER, app="asgi_app:app")
    server = serve(command, env={**UNKNOWN, "SERVEPIN_WORKERS": 1}, path="/on-the-loop")
    for server.path in ("/on-the-loop", "/in-anyio-thread", "/in-executor"):
        assert server.ask_until(on_both_cores, seconds=60).keys() == workers().keys()


def test_an_application_without_a_model_is_left_alone(serve, ledger):
    server = serve(gunicorn(sys.executable, "-w", 2), env={"WORKLOAD": "no_model"})
    for _ in range(4):
        answers = server.ask_until(has_two, clients=4)
    assert [thread_masks(pid) for pid in answers] == [{"0-1"}, {"0-1"}]
    assert workers() == {}
