"""`servepin check` and `servepin run` as people type them. A script stands in for `vllm`."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import process_group, servepin, thread_masks
from servepin import CpuSet, read_machine
from tests.plugin_vllm.launches import BIND, CACHE, NODES, write_model
from tests.support.cli import invoke
from tests.support.machines import GIB, write_machine

REPORTED = {BIND: "0-17|18-35"}
SERVE = ["--", "vllm", "serve", "model"]
STAND_IN = Path(__file__).with_name("stand_in.py").read_text()
pytestmark = pytest.mark.slow


def get_report(subcommand, *arguments, env=None):
    """Return the exit status and the JSON of a subcommand, which runs in this process."""
    result = invoke(subcommand, "--json", *arguments, env=env)
    return result.exit_code, json.loads(result.stdout)


@pytest.fixture(params=["seed-xeon-5220", "invented"])
def xeon(request, tmp_path):
    """The machine of the bug report, and one of its shape for where that is not at hand."""
    if request.param == "invented":
        return write_machine(tmp_path / "root", nodes=2, cores=18, smt=2, node_memory=96 * GIB)
    return request.getfixturevalue("shared") / "machines/seed-xeon-5220.tar.gz"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    program = tmp_path / "bin/vllm"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{STAND_IN}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")


def test_the_reported_command_fails_and_passes_with_its_fix(xeon):
    status, found = get_report("check", "--root", xeon, *SERVE, env=REPORTED)
    (error,) = [finding for finding in found["findings"] if finding["severity"] == "error"]
    assert (status, error["code"]) == (1, "vllm-surplus-groups")
    assert "CPUs 18-35 would idle" in error["message"]
    assert "-tp 2" in error["fix"]
    assert invoke("check", "--root", xeon, *SERVE, "-tp", 2, env=REPORTED).exit_code == 0


@pytest.mark.parametrize(("heads", "sizes"), [(32, ["-tp", "2"]), (9, ["-pp", "2"])])
def test_with_nothing_set_each_node_gets_an_equal_rank(xeon, heads, sizes):
    write_model(num_attention_heads=heads)
    status, made = get_report("run", "--dry-run", "--root", xeon, *SERVE)
    assert (status, made["command"]) == (0, [*SERVE[1:], *sizes])
    assert (made["env"][BIND], made["env"][NODES]) == ("0-16|18-34", "0,1")
    assert 2 * int(made["env"][CACHE]) * GIB < read_machine(xeon).memory
    again = get_report("check", "--root", xeon, "--", *made["command"], env=made["env"])
    assert (again[0], again[1]["findings"]) == (0, [])


def test_the_dry_run_line_can_be_pasted_into_a_shell(stand_in, tmp_path):
    root, name = write_machine(tmp_path / "root", nodes=2), "it's $(touch made); `x` *"
    write_model(name)
    line = servepin("run", "--dry-run", "--root", root, "--", "vllm", "serve", name).stdout
    started = json.loads(subprocess.check_output(["sh", "-c", line], stdin=subprocess.DEVNULL))
    assert started["arguments"] == ["serve", name, "-tp", "2"]
    assert started["env"][BIND] == "0-2|4-6"


def test_a_launcher_hides_nothing_and_narrows_the_machine(xeon):
    check = ["check", "--root", xeon, "--", "numactl", "-N0"]
    status, found = get_report(*check, "env", f"{BIND}=18-34", *SERVE[1:])
    errors = [finding for finding in found["findings"] if finding["severity"] == "error"]
    assert (status, [error["code"] for error in errors]) == (1, ["vllm-cpus-outside-limits"])
    assert f"{BIND}=0-16" in errors[0]["fix"]


def test_run_reports_only_what_its_changes_leave(xeon):
    write_model()
    _, made = get_report("run", "--dry-run", "--root", xeon, *SERVE, env={BIND: "0-16|18-34"})
    assert [finding["code"] for finding in made["findings"]] == ["vllm-derived"]


def test_run_starts_nothing_when_settings_contradict(stand_in):
    done = servepin("run", *SERVE, "-tp", 1, env={BIND: "0|1"}, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Set {BIND}=0-1" in done.stderr


def test_two_servers_hold_different_cores_until_they_exit(stand_in, two_cpus):
    command = [*two_cpus, sys.executable, "-m", "servepin", "run", "--cores", 1, "--pin", "on"]

    def start(stack):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = stack.enter_context(process_group([*command, *SERVE], **pipes))
        group = json.loads(server.stdout.readline())["env"][BIND]
        assert f"{BIND}={group}\0" in Path(f"/proc/{server.pid}/environ").read_text()
        assert thread_masks(server.pid) == {group}
        return CpuSet.parse(group)

    with contextlib.ExitStack() as both:
        with contextlib.ExitStack() as brief:
            first, second = start(brief), start(both)
            assert first | second == CpuSet([0, 1])
        assert start(both) == first
