"""Each model runtime under gunicorn, with no edit to the application."""

import os
import signal
import subprocess
import sys

import pytest

from harness.environments import CACHE
from harness.gguf_model import write_gguf
from harness.processes import thread_masks, wait_for
from harness.python_servers import SERVEPIN_RUN, python_server
from tests.run_any.support.serving import (
    APPS,
    assert_two_placed_workers,
    gunicorn,
    on_both_cores,
    python_in,
    stock_answer,
    workers,
)

pytestmark = pytest.mark.slow


def follows_its_share(serve, python, **env):
    """Two preloaded workers get a core each, and the one that stays then uses both."""
    expected = stock_answer(python, **env)
    server = serve(gunicorn(python, "-w", 2, "--preload"), env=env)
    assert_two_placed_workers(server, expected)
    assert thread_masks(server.process.pid) == {"0-1"}
    os.kill(server.process.pid, signal.SIGTTOU)
    wait_for(lambda: len(workers()) == 1, 60)
    (answer,) = server.ask_until(on_both_cores).values()
    assert answer["answer"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "workload",
    [
        "xgboost",
        "lightgbm",
        "sklearn_forest",
        pytest.param("sklearn_boosting", marks=pytest.mark.extended),
    ],
)
def test_tree_models_follow_their_share(serve, workload):
    follows_its_share(serve, python_in("models"), WORKLOAD=workload)


def test_ctranslate2_follows_its_share(serve, ctranslate2_model):
    follows_its_share(serve, python_in("models"), WORKLOAD="ctranslate2", MODEL=ctranslate2_model)


@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_llama_cpp_follows_its_share(serve, tmp_path):
    model, python = write_gguf(tmp_path / "model.gguf"), python_in("llama-cpp-python")
    follows_its_share(serve, python, WORKLOAD="llama_cpp", MODEL=model, WARM_UP=1)


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_faster_whisper_follows_its_share(serve):
    python, model = python_in("faster-whisper"), CACHE / "whisper-tiny"
    if not (model / "tokenizer.json").exists():
        converter = "ctranslate2.converters.transformers"
        arguments = ["--model", "openai/whisper-tiny", "--copy_files", "tokenizer.json", "--force"]
        command = [sys.executable, "-m", converter, *arguments, "--output_dir", model]
        subprocess.run(command, check=True)
    follows_its_share(serve, python, WORKLOAD="faster_whisper", MODEL=model)


def test_lightgbm_keeps_within_a_quota_that_pins_nothing(cgroup):
    command = [*cgroup(quota=1).prefix, *SERVEPIN_RUN, *gunicorn(python_in("models"))]
    with python_server(command, cwd=APPS, env={"WORKLOAD": "lightgbm"}) as server:
        server.ask_until(bool)
        (answer,) = server.ask()
        assert answer["busy_threads"] == 1
        assert not workers()[answer["pid"]]["pinned"]


def test_a_lower_count_from_the_user_stays(serve):
    server = serve(gunicorn(python_in("models")), env={"WORKLOAD": "lightgbm", "N_JOBS": 1})
    server.ask_until(bool)
    (answer,) = server.ask()
    assert (workers()[answer["pid"]]["threads"], answer["busy_threads"]) == (2, 1)
