"""`status` shows the threads that compute, the user's caps, and processes that never joined."""

import os
import subprocess
import sys

import pytest

from harness.processes import process_group, report, servepin, wait_for
from tests.status.workers import PROGRAMS, RUN, started, workers_when

pytestmark = pytest.mark.slow
ON_ONE_CPU = ["taskset", "-c", "0"]


def test_two_busy_threads_on_one_core_are_not_ok():
    with started("spinning_worker", "a", "2", prefix=ON_ONE_CPU):
        (worker,) = workers_when(lambda workers: workers[0]["over_plan"])
        text = wait_for(lambda: "[threads-over-plan]" in (out := servepin("status").stdout) and out)
    assert (worker["threads"], worker["busy_threads"]) == (1, 2)
    assert "1 over plan" in text
    assert " ok" not in text


@pytest.mark.parametrize(("program", "busy"), [("spinning_worker", 1), ("idle_worker", 0)])
def test_a_worker_within_its_plan_is_ok(program, busy):
    with started(program, "a", prefix=ON_ONE_CPU):
        (worker,) = workers_when(lambda workers: workers[0]["busy_threads"] == busy)
    assert (worker["over_plan"], worker["cap"]) == (False, None)


@pytest.mark.parametrize(
    ("variable", "source"),
    [("OMP_NUM_THREADS", "OMP_NUM_THREADS"), ("SERVEPIN_CORES", "the cores option")],
)
def test_a_cap_is_shown_with_its_source(two_cpus, variable, source):
    with started("idle_worker", "a", prefix=two_cpus, env={**os.environ, variable: "1"}):
        (worker,) = workers_when(lambda workers: workers[0]["cap"])
        assert f"capped at 1 by {source}" in servepin("status", env={"COLUMNS": "200"}).stdout
    assert worker["cap"] == {"threads": 1, "source": source}


def test_an_idle_worker_is_shown_to_have_given_up_its_share(two_cpus):
    with started("lender", "idle", prefix=two_cpus), started("busy_worker", "b", prefix=two_cpus):
        idle, busy = workers_when(lambda workers: workers[0]["gave_up_share"])
    assert (idle["pinned"], busy["gave_up_share"], busy["threads"]) == (False, False, 2)


PYTHON = f"{sys.executable} {PROGRAMS}"
NEVER_JOINED = {
    "no runtime": (f"{PYTHON} spin", "no runtime that servepin knows", True),
    "no request yet": (f"{PYTHON} imported onnxruntime", "ONNX Runtime, but has not run", False),
    "path replaced": (f"PYTHONPATH=/app {PYTHON} sleep", "PYTHONPATH that replaced", False),
    "isolated": (f"{sys.executable} -I {PROGRAMS} sleep", "Python with -I", False),
    "disabled": (f"SERVEPIN_DISABLE=1 {PYTHON} sleep", "SERVEPIN_DISABLE", False),
    "native": ("echo; sha256sum /dev/zero", "native program", True),
}


@pytest.mark.parametrize(("line", "reason", "computing"), NEVER_JOINED.values(), ids=NEVER_JOINED)
def test_a_process_that_never_joined_is_listed_with_the_reason(tmp_path, line, reason, computing):
    script = tmp_path / "start.sh"
    script.write_text(f"#!/bin/sh\n{line}\nexit\n")
    script.chmod(0o755)

    def settled():
        seen = report("status")[1]
        return [each["computing"] for each in seen["unjoined"]] == [computing] and seen

    with process_group([*RUN, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        seen = wait_for(settled, 60)
    (process,), (finding,) = seen["unjoined"], seen["findings"]
    assert reason in process["reason"]
    assert process["reason"] in finding["message"]
    assert finding["severity"] == ("warning" if computing else "note")


def test_workers_and_processes_of_other_ledgers_are_not_listed(tmp_path):
    elsewhere = {**os.environ, "SERVEPIN_DIR": str(tmp_path / "other")}
    with started("idle_worker", "a", prefix=RUN), started("sleep", prefix=RUN, env=elsewhere):
        seen = report("status")[1]
    assert (len(seen["workers"]), seen["unjoined"]) == (1, [])
