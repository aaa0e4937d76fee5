"""The thread pools that start beside a model's, under gunicorn."""

import os
import signal
import sys

import pytest
from huggingface_hub import hf_hub_download

from harness.processes import wait_for
from tests.run_any.support.serving import (
    assert_two_placed_workers,
    gunicorn,
    on_both_cores,
    python_in,
    stock_answer,
    workers,
)

pytestmark = pytest.mark.slow
TENSORFLOW = pytest.param("tensorflow", "tensorflow", marks=pytest.mark.extended)


@pytest.fixture(scope="module")
def tokenizer():
    return hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")


@pytest.mark.parametrize(
    ("workload", "flags"), [("cv2", ["--preload"]), ("tokenizers", []), ("numba", [])], ids=str
)
def test_a_pool_that_started_before_the_worker_joined_follows_it(serve, tokenizer, workload, flags):
    python, env = python_in("side-pools"), {"WORKLOAD": workload, "MODEL": tokenizer, "WARM_UP": 1}
    server = serve(gunicorn(python, "-w", 2, *flags), env=env)
    assert_two_placed_workers(server, stock_answer(python, **env))
    os.kill(server.process.pid, signal.SIGTTOU)
    wait_for(lambda: len(workers()) == 1, 60)
    server.ask_until(on_both_cores)


@pytest.mark.parametrize(
    ("workload", "environment"), [("polars", "side-pools"), ("tokenizers", None), TENSORFLOW]
)
def test_a_pool_that_is_sized_once_starts_at_the_share_to_come(
    serve, tokenizer, workload, environment
):
    """The worker count is only in gunicorn's config file. This Python has tokenizers 0.x."""
    python = python_in(environment) if environment else sys.executable
    env = {"WORKLOAD": workload, "MODEL": tokenizer, "WARM_UP": 1, "POLARS_MAX_THREADS": 8}
    server = serve(gunicorn(python, "-c", "two_workers.conf.py"), env=env)
    (first,) = server.ask_until(bool).values()
    assert first["busy_threads"] == 1
    assert_two_placed_workers(server, stock_answer(python, **env))


@pytest.mark.parametrize(
    ("workload", "environment"), [("polars", "side-pools"), ("numba", "side-pools"), TENSORFLOW]
)
def test_a_pool_that_a_fork_loses_for_good_is_reported(serve, workload, environment):
    command = gunicorn(python_in(environment), "--preload")
    server = serve(command, env={"WORKLOAD": workload, "WARM_UP": 1})
    wait_for(lambda: "[pool-lost-in-fork]" in server.log, 120)


@pytest.mark.parametrize("workload", ["polars", "numba"])
def test_a_pool_that_is_only_imported_before_the_fork_works(serve, workload):
    server = serve(gunicorn(python_in("side-pools"), "--preload"), env={"WORKLOAD": workload})
    server.ask_until(on_both_cores)
    assert "[pool-lost-in-fork]" not in server.log
