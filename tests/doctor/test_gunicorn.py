"""Real gunicorn with real runtimes: following the doctor's first fix clears the fault."""

import contextlib
import json
import os
import re
import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.gguf_model import write_gguf
from harness.processes import free_ports, process_group, report, wait_for
from tests.doctor.asking import assert_all_clear, clients, first_way, run_prefix, warnings
from tests.run_any.conftest import ctranslate2_model as ctranslate2_model
from tests.run_any.support.serving import APPS, python_in

pytestmark = pytest.mark.slow
# The applications of tests/run_any, by the environment that each needs.
WORKLOADS = {
    **dict.fromkeys(["xgboost", "lightgbm", "sklearn_boosting", "ctranslate2"], "models"),
    "llama_cpp": "llama-cpp-python",
}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def gunicorn(request, two_cpus, tmp_path):
    """`gunicorn(runtime, ...)` starts a server on two CPUs, and gives its PID and port."""

    def model_for(runtime):
        if runtime == "llama_cpp":
            return write_gguf(tmp_path / "model.gguf")
        return request.getfixturevalue("ctranslate2_model" if runtime == "ctranslate2" else "model")

    @contextlib.contextmanager
    def start(runtime, workers=2, prefix=(), flags=()):
        (port,) = free_ports(1)
        python, folder, app = sys.executable, Path(__file__).parent, "app:app"
        if runtime in WORKLOADS:
            python, folder, app = python_in(WORKLOADS[runtime]), APPS, "wsgi_app:app"
        command = [*two_cpus, *prefix, python, "-m", "gunicorn", "-w", workers, *flags]
        command += ["-b", f"127.0.0.1:{port}", "--timeout", 0, app]
        env = {**os.environ, "RUNTIME": runtime, "WORKLOAD": runtime, "HOME": str(tmp_path)}
        env["MODEL"] = str(model_for(runtime))
        env.update(XDG_RUNTIME_DIR=str(tmp_path), CI="true")  # CI: no OpenVINO telemetry
        with process_group(command, env=env, cwd=folder) as server:
            wait_for(lambda: accepts(port), 120)
            yield server.pid, port

    return start


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def under_load(port, workers):
    """Saturate the server, once all its workers have answered."""
    answered = set()

    def ask():
        with DIRECT.open(f"http://127.0.0.1:{port}", timeout=120) as answer:
            answered.add(json.load(answer)["pid"])

    with clients(*[ask] * 2 * workers):
        wait_for(lambda: len(answered) == workers, 120)
        yield


def eventually_clear(pid):
    """A session that was sized before its neighbour joined takes some seconds to follow."""
    with contextlib.suppress(AssertionError):
        return wait_for(lambda: report("doctor", pid)[1]["verdict"] == "clear", 30)
    return assert_all_clear(pid)


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    ("runtime", "workers", "quota"),
    [
        ("onnxruntime", 2, None),
        ("numpy", 3, None),
        *(extended(workload, 2, None) for workload in WORKLOADS),
        extended("numpy", 1, 1),
        extended("torch", 2, None),
        extended("openvino", 2, None),
        extended("numpy", 2, None),
        extended("torch", 1, 1),
        extended("lightgbm", 1, 1),
    ],
)
def test_too_many_threads(gunicorn, cgroup, runtime, workers, quota):
    limit = cgroup(quota=quota).prefix if quota else []
    with gunicorn(runtime, workers, limit) as (pid, port), under_load(port, workers):
        code = "threads-over-quota" if quota else "too-many-threads"
        finding = wait_for(lambda: warnings(pid).get(code), 60)
    fix = first_way(finding)
    if fewer := re.match(r"Run at most (\d+) worker", fix):
        assert "servepin bench" in finding["fix"]
        workers = int(fewer[1])
    assert run_prefix(fix), fix
    prefix = [*limit, *run_prefix(fix)]
    with gunicorn(runtime, workers, prefix) as (pid, port), under_load(port, workers):
        eventually_clear(pid)


def test_a_server_under_run_is_not_told_to_use_run(gunicorn):
    """A wrapper has replaced PYTHONPATH, so no worker joins."""
    run = run_prefix("`servepin run -- COMMAND`")
    wrapper = ["sh", "-c", 'PYTHONPATH=. exec "$@"', "sh"]
    with gunicorn("numpy", prefix=[*run, *wrapper]) as (pid, port), under_load(port, 2):
        wait_for(lambda: warnings(pid), 60)
        crowded, unjoined = report("doctor", pid)[1]["findings"][:2]
    assert "servepin run" not in crowded["fix"]
    assert "PYTHONPATH" in unjoined["message"]
    variable = re.search(r"Set (\S+) in the server's environment", first_way(crowded))[1]
    prefix = ["env", variable, *run, *wrapper]
    with gunicorn("numpy", prefix=prefix) as (pid, port), under_load(port, 2):
        assert_all_clear(pid)


def test_a_pool_that_was_lost_in_a_fork_is_a_hang(gunicorn):
    with ThreadPoolExecutor() as pool, gunicorn("torch", 1, flags=["--preload"]) as (pid, port):
        pool.submit(DIRECT.open, f"http://127.0.0.1:{port}")
        hung = wait_for(lambda: warnings(pid).get("server-hung"), 60)
    assert hung["fix"].startswith("Remove `--preload`")
    with gunicorn("torch", 1) as (pid, port), under_load(port, 1):
        assert_all_clear(pid)
