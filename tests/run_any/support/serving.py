"""What the tests of real servers share: where the applications are, and what must hold."""

import contextlib
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from harness.environments import NoEnvironment, install_environment
from harness.processes import report, thread_masks

APPS = Path(__file__).parents[1] / "apps"
EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
ONE_CORE = ({"0"}, {"1"})
OUR_FAILURES = ("[placement-failed]", "[interface-changed]", "Traceback")


def python_in(environment):
    try:
        return install_environment(environment)
    except NoEnvironment as error:
        return pytest.skip(str(error))


def gunicorn(python, *flags, app="wsgi_app:app"):
    return [python, "-m", "gunicorn", "-t", 120, "-b", "127.0.0.1:{port}", *flags, app]


def stock_answer(python, **env):
    """The workload's answer in a process without servepin."""
    env = {**os.environ, **{name: str(value) for name, value in env.items()}}
    output = subprocess.check_output([python, "measured.py"], cwd=APPS, env=env)
    return json.loads(output)["answer"]


def has_two(answers):
    return len(answers) == 2


def have_disjoint_masks(pids):
    return sorted(sorted(thread_masks(pid)) for pid in pids) == [["0"], ["1"]]


def on_a_core_each(answers):
    """Whether there are two workers, each with one busy thread and all threads on its own core."""
    return have_disjoint_masks(answers) and all(a["busy_threads"] == 1 for a in answers.values())


def on_both_cores(answers):
    return [(thread_masks(pid), a["busy_threads"]) for pid, a in answers.items()] == [({"0-1"}, 2)]


def workers():
    """What `servepin status` lists, by pid."""
    return {worker["pid"]: worker for worker in report("status")[1]["workers"]}


def assert_two_placed_workers(server, expected):
    """Two workers, and no other process, share the cores and answer as stock does."""
    answers = server.ask_until(on_a_core_each, clients=4)
    assert workers().keys() == answers.keys()
    for answer in answers.values():
        assert answer["answer"] == pytest.approx(expected, rel=1e-4)
    assert not [failure for failure in OUR_FAILURES if failure in server.log], server.log
    return answers


@contextlib.contextmanager
def under_load(server):
    done = threading.Event()

    def load():
        while not done.is_set():
            server.ask(clients=4)

    clients = threading.Thread(target=load)
    clients.start()
    try:
        yield
    finally:
        done.set()
        clients.join()


def faults(server):
    """What `servepin doctor` finds wrong with the server while it is busy: fixes by code."""
    with under_load(server):
        findings = report("doctor", server.process.pid)[1]["findings"]
    return {f["code"]: f["fix"] for f in findings if f["severity"] != "note"}
