import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import process_group, report, servepin, thread_masks, wait_for
from servepin import read_machine
from servepin._ledger.folder import Folder
from servepin._observe.status.reader import read_status
from tests.status.workers import own_pid_namespace, started, workers_when

pytestmark = pytest.mark.slow


def test_no_ledger_is_no_workers_and_none_is_made(ledger):
    assert report("status") == (0, {"workers": [], "unjoined": [], "findings": []})
    assert "No live workers" in servepin("status").stdout
    assert not ledger.exists()


def test_the_plan_stands_beside_the_masks_and_the_dead_are_gone(two_cpus):
    with (
        started("idle_worker", "a", prefix=two_cpus) as a,
        started("idle_worker", "b", prefix=two_cpus) as b,
    ):
        first, second = workers_when(lambda ws: all(len(w["actual_cpus"]) == 1 for w in ws))
        for worker, process, name in ((first, a, "a"), (second, b, "b")):
            assert (worker["name"], worker["pid"]) == (name, process.pid)
            assert (worker["threads"], worker["pinned"], worker["drifted"]) == (1, True, False)
            assert worker["cpus"] == worker["actual_cpus"] == [int(*thread_masks(process.pid))]
        assert first["cpus"] != second["cpus"]
        a.kill()
        a.wait()
        assert [worker["name"] for worker in report("status")[1]["workers"]] == ["b"]


def test_a_moved_thread_is_drift():
    with started("idle_worker", "a", env={**os.environ, "SERVEPIN_CPUS": "0"}) as process:
        process.send_signal(signal.SIGSTOP)  # or it would mend the mask
        os.waitpid(process.pid, os.WUNTRACED)
        os.sched_setaffinity(process.pid, {1})
        (worker,) = report("status")[1]["workers"]
        assert (worker["cpus"], worker["actual_cpus"], worker["drifted"]) == ([0], [0, 1], True)
        assert "1 drifted" in servepin("status").stdout


def test_a_fixed_claim_drifts_when_it_leaves_its_cores(two_cpus):
    run = [sys.executable, "-m", "servepin", "run", "--cpus", "0", "--"]
    with process_group([*two_cpus, *run, "sleep", "600"]) as process:
        wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "sleep\n", 60)
        (worker,) = report("status")[1]["workers"]
        assert (worker["fixed"], worker["actual_cpus"], worker["drifted"]) == (True, [0], False)
        os.sched_setaffinity(process.pid, {0, 1})
        assert report("status")[1]["workers"][0]["drifted"]


def test_workers_on_one_core_overlap():
    prefix = ["taskset", "-c", "0"]
    with started("idle_worker", "a", prefix=prefix), started("idle_worker", "b", prefix=prefix):
        seen = report("status")[1]
    assert [worker["overlap_cpus"] for worker in seen["workers"]] == [[0], [0]]
    assert "cores-shared" in [finding["code"] for finding in seen["findings"]]


def test_a_loan_is_never_drift_or_overlap(two_cpus):
    folder, machine = Folder(os.environ), read_machine()
    with started("lender", "idle", prefix=two_cpus), started("borrower", "busy", prefix=two_cpus):
        workers_when(lambda ws: ws[1]["borrowed_cpus"] == ws[0]["actual_cpus"])
        loans = set()
        while len(loans) < 20:  # many looks, some of them just as a loan starts or ends
            lender, borrower = read_status(folder, machine).workers
            assert not any(each.drifted or each.overlap for each in (lender, borrower))
            assert borrower.actual - borrower.borrowed == borrower.placement.cpus
            loans.add(borrower.loans)


def test_throttling_is_that_of_the_workers_cgroup(cgroup):
    with started("spinning_worker", "a", prefix=cgroup(quota=0.1).prefix):
        (worker,) = workers_when(lambda ws: ws[0]["throttling"]["throttled"] > 0)
    assert worker["throttling"]["quota"] == 0.1
    assert worker["throttling"]["seconds"] > 0


def test_a_worker_in_a_container_is_found_from_outside_and_not_guessed_from_inside():
    prefix = own_pid_namespace() or pytest.skip("needs a PID namespace")
    with started("idle_worker", "a", prefix=prefix) as unshare:
        (worker,) = report("status")[1]["workers"]
        with open(f"/proc/{unshare.pid}/task/{unshare.pid}/children") as children:
            assert worker["pid"] == int(children.read())
        assert worker["actual_cpus"] == worker["cpus"]
        command = [*prefix, sys.executable, "-m", "servepin", "status", "--json"]
        (unseen,) = json.loads(subprocess.check_output(command))["workers"]
        assert (unseen["pid"], unseen["actual_cpus"], unseen["drifted"]) == (1, None, False)


def test_a_name_cannot_steer_the_terminal():
    with started("idle_worker", "[red]a\x1b[2J"):
        text = servepin("status", env={"COLUMNS": "200"}).stdout
    assert "[red]a\\x1b[2J" in text


def test_a_ledger_that_is_a_file_is_named(ledger):
    ledger.write_text("")
    done = servepin("status")
    assert done.returncode == 2
    assert str(ledger) in done.stderr


@pytest.mark.parametrize("flags", ["--watch --json", "--prometheus --json", "--interval nan"])
def test_wrong_usage(flags):
    assert servepin("status", *flags.split()).returncode == 2
