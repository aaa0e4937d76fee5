"""What `check` and `run` make of a command that no plugin knows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import process_group, report, servepin, thread_masks, wait_for
from servepin import read_machine
from servepin._launch.generic import plugin
from servepin._launch.plugins import explanations
from servepin._runtimes.announcement import announced_workers
from servepin.hooks import Launch
from tests.support.machines import write_machine


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_machine(tmp_path_factory.mktemp("machine"), nodes=2, cores=4)


@pytest.fixture(scope="module")
def launch(root):
    machine = read_machine(root)
    return lambda *words, **env: Launch.parse(words, {"PATH": os.defpath, **env}, machine)


@pytest.mark.parametrize(
    ("command", "hooked"),
    [
        ("python3.12 -u -m app -I", True),
        ("gunicorn -w 4 app:app", True),
        ("bash -c true", True),
        ("uv run app", True),
        ("env A=1 taskset -c 0 python app.py", True),
        ("./serve", True),
        ("nice -n 5 ./serve", True),
        ("python -X dev -I app.py", False),
        ("./isolated", False),
        ("sleep 1", False),
        ("env A=x.py nice sleep 1", False),
        ("./absent-server", False),
    ],
)
def test_scripts_get_the_hook_and_others_a_claim(launch, tmp_path, monkeypatch, command, hooked):
    monkeypatch.chdir(tmp_path)
    for name, line in {"serve": "/bin/sh", "isolated": "/usr/bin/python3 -sE"}.items():
        (tmp_path / name).write_text(f"#!{line}\r\n")
        (tmp_path / name).chmod(0o755)
    mend = plugin.servepin_mend(launch(*command.split()))
    assert ("PYTHONPATH" in mend.env, mend.claim is None) == (hooked, hooked)


@pytest.mark.parametrize(
    ("env", "codes"),
    [
        ({"OMP_PROC_BIND": "CLOSE"}, ["openmp-binds"]),
        ({"GOMP_CPU_AFFINITY": "0-3"}, ["openmp-binds"]),
        ({"KMP_AFFINITY": "granularity=fine, Compact"}, ["openmp-binds"]),
        ({"OMP_PROC_BIND": "false", "OMP_PLACES": "cores", "OMP_NUM_THREADS": "8"}, []),
        ({"MKL_NUM_THREADS": " 9 "}, ["thread-count-over-budget"]),
        ({"OMP_NUM_THREADS": "1"}, ["thread-count-caps"]),
        ({"ORT_INTRA_OP_NUM_THREADS": "many"}, ["thread-count-invalid"]),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, ["threads-spin"]),
    ],
    ids=str,
)
def test_check_reports_variables_that_work_against_us(launch, env, codes):
    findings = plugin.servepin_check(launch("python", "app.py", **env)).findings
    assert [finding.code for finding in findings] == codes
    assert all(next(iter(env)) in finding.fix for finding in findings)
    assert set(codes) <= explanations().keys()


@given(st.lists(st.sampled_from(["env", "python", "-X", "A=", "-w", ""]) | st.text(), min_size=1))
def test_any_words_are_a_command(launch, words):
    assert len(plugin.servepin_mend(launch(*words)).command) <= len(words)
    assert announced_workers(["gunicorn", *words], {}) != 0


def test_a_native_claim_is_sized_by_node_and_the_users_count_is_a_cap(root):
    env = {"MKL_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "64"}
    _, made = report("run", "--dry-run", "--root", root, "--node", 1, "--", "sleep", 1, env=env)
    assert made["claim"]["cpus"] == [4, 5, 6, 7]
    assert [made["env"][name] for name in ["OMP_NUM_THREADS", *env]] == ["4", "2", "4"]


@pytest.mark.slow
def test_a_native_program_holds_its_cores_until_it_ends(two_cpus, neighbour):
    command = [*two_cpus, sys.executable, "-m", "servepin", "run", "--cores", 1, "--", "sleep", 60]
    with process_group(command) as native:
        wait_for(lambda: os.readlink(f"/proc/{native.pid}/exe").endswith("sleep"), 30)
        worker = neighbour()
        assert thread_masks(native.pid) ^ thread_masks(worker.process.pid) == {"0", "1"}
    wait_for(lambda: thread_masks(worker.process.pid) == {"0-1"}, 40)


def test_other_python_children_import_nothing_and_the_users_sitecustomize_runs(tmp_path, ledger):
    (tmp_path / "sitecustomize.py").write_text("MINE = 1\n")
    show = Path(__file__).with_name("support") / "show_imports.py"
    script = tmp_path / "start me.sh"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{show}"\n')
    script.chmod(0o755)
    env = {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.check_output([script], env=os.environ | env, text=True).splitlines()
    hooked = servepin("run", "--", script, env=env).stdout.splitlines()
    assert set(hooked) ^ set(plain) == {"_servepin_watch"}
    assert not ledger.exists()
