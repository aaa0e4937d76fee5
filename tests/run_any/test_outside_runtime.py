"""examples/outside_runtime: a third party's runtime, installed as a package of its own."""

import os
import signal

import pytest

from harness.environments import run_uv
from harness.processes import thread_masks, wait_for
from tests.run_any.support.serving import (
    EXAMPLES,
    ONE_CORE,
    assert_two_placed_workers,
    gunicorn,
    on_both_cores,
    python_in,
    stock_answer,
    workers,
)

pytestmark = pytest.mark.slow


def test_it_joins_at_its_first_call_and_follows_its_share(serve, tmp_path):
    run_uv("pip", "install", "--target", tmp_path / "site", EXAMPLES / "outside_runtime")
    python, env = python_in("models"), {"WORKLOAD": "numexpr"}
    server = serve(gunicorn(python, "-w", 2), env={**env, "PYTHONPATH": tmp_path / "site"})
    ((pid, first),) = server.ask_until(bool).items()
    assert first["busy_threads"] == 1
    assert thread_masks(pid) in ONE_CORE
    assert_two_placed_workers(server, stock_answer(python, **env))
    os.kill(server.process.pid, signal.SIGTTOU)
    wait_for(lambda: len(workers()) == 1, 60)
    server.ask_until(on_both_cores)
