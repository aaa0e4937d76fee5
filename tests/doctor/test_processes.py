"""The command, on small real processes."""

import ctypes.util
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from harness.processes import report, servepin, wait_for
from tests.doctor.asking import assert_all_clear, warnings
from tests.status.workers import PROGRAMS, own_pid_namespace, started

pytestmark = pytest.mark.slow
needs_libgomp = pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")


def codes(seen):
    return [finding["code"] for finding in seen["findings"]]


def test_a_healthy_process_gets_a_short_all_clear_and_keeps_its_secrets():
    with started("spin", "--key=hush", env={**os.environ, "TOKEN": "hush"}) as process:
        done = servepin("doctor", process.pid)
    assert (done.returncode, done.stdout.splitlines()[-1][:9]) == (0, "All clear")
    assert not re.search("hush|warning|error", done.stdout)


def test_workers_that_borrow_from_each_other_get_the_all_clear(two_cpus):
    def both_have_borrowed():
        workers = report("status")[1]["workers"]
        return sum(bool(each["lending"] and each["lending"]["loans"]) for each in workers) == 2

    with started("taking_turns", prefix=two_cpus) as process:
        wait_for(both_have_borrowed, 60)
        assert_all_clear(process.pid)


def test_an_idle_process_is_told_to_come_back():
    with started("sleep") as process:
        text = servepin("doctor", "--seconds", 0.5, process.pid).stdout
    assert "[server-idle]" in text
    assert "All clear" not in text


@pytest.mark.parametrize(
    ("behaviour", "code"),
    [
        ("ignores", "server-hung"),
        ("unread", "server-hung"),
        ("deadlocks", "server-hung"),
        ("answers", "server-idle"),
    ],
)
def test_a_server_is_hung_only_while_a_request_waits(behaviour, code):
    with (
        started("listener", behaviour) as process,
        socket.create_connection(("127.0.0.1", int(process.first_line))) as client,
    ):
        client.sendall(b"GET /")
        assert behaviour == "ignores" or process.stdout.readline()
        seen = report("doctor", "--seconds", 0.5, process.pid)[1]
    assert (codes(seen), seen["verdict"]) == ([code], "idle" if "idle" in code else "faulty")


def test_a_worker_that_is_stuck_in_a_request_is_hung():
    with started("stuck_worker", "a") as process:
        assert list(warnings(process.pid)) == ["server-hung"]


def test_a_stopped_process_is_continued_by_the_fix():
    with started("spin") as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        fix = warnings(process.pid)["server-hung"]["fix"]
        subprocess.run(fix.split("`")[1], shell=True, check=True)
        assert_all_clear(process.pid)


def test_the_commands_in_the_fix_unstack_workers(two_cpus):
    with started("stacked", prefix=two_cpus) as process:
        fix = warnings(process.pid)["workers-stacked"]["fix"]
        subprocess.run(fix.split("`")[1], shell=True, check=True)
        assert_all_clear(process.pid)


@needs_libgomp
def test_a_mask_that_openmp_collapsed_is_inherited(two_cpus):
    env = {**os.environ, "OMP_PROC_BIND": "true"}
    with started("forked_after_openmp", prefix=two_cpus, env=env) as process:
        finding = warnings(process.pid)["mask-collapsed"]
    assert finding["fix"].endswith("unset OMP_PROC_BIND")
    with started("forked_after_openmp", prefix=two_cpus) as process:
        assert_all_clear(process.pid)


@needs_libgomp
def test_a_second_copy_of_an_openmp_runtime(tmp_path):
    copy = tmp_path / "libgomp-1a2b.so.1"
    with started("two_openmp_runtimes", copy) as process:
        assert str(copy) in warnings(process.pid)["two-openmp-runtimes"]["message"]


def test_two_thousand_threads_cost_little():
    """CPU time, not the clock: with the 1.5 s of watching, this keeps it under 3 s."""
    with started("many_threads", 2000) as process:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        text = servepin("doctor", process.pid).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert "2000 threads" in text
    assert sum(after[:2]) - sum(before[:2]) < 1.5


def test_processes_and_threads_that_come_and_go():
    with started("coming_and_going") as process:
        status, seen = report("doctor", process.pid)
    assert status == 0
    assert process.pid in seen["pids"]
    assert "process-ended" in codes(seen)


def test_a_server_that_has_ended_is_not_called_healthy():
    with started("sleep") as process:
        process.kill()  # and not reaped, so that its PID is still there
        status, seen = report("doctor", "--seconds", 0.2, process.pid)
    assert (status, seen["verdict"], codes(seen)) == (0, "absent", ["process-ended"])


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="needs root and setpriv")
def test_another_users_tree_is_judged_without_privileges(two_cpus):
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    command = [*powerless, sys.executable, "-m", "servepin", "doctor", "--json"]
    with started("stacked", 65534, prefix=two_cpus) as process:
        seen = json.loads(subprocess.check_output([*command, str(process.pid)]))
    assert {"workers-stacked", "process-unreadable"} <= set(codes(seen))


@pytest.mark.parametrize("pid", ["99999999", "0", "x", "9" * 400])
def test_a_wrong_pid(pid):
    done = servepin("doctor", pid)
    assert (done.returncode, done.stdout) == (2, "")


def test_without_a_pid_it_finds_known_servers_and_workers(tmp_path):
    """In a PID namespace of its own, where it can find nothing else."""
    prefix = own_pid_namespace() or pytest.skip("needs a PID namespace")
    command = [*prefix, sys.executable, PROGRAMS, "doctor_without_a_pid"]
    output = subprocess.check_output(command, cwd=tmp_path)
    nothing, (server, worker, _stranger), found = map(json.loads, output.splitlines())
    assert codes(nothing) == ["no-server-found"]
    assert found["pids"] == [server, worker]
