"""`servepin run` and `explain`, whatever the server."""

import json
import signal
import subprocess
import sys

import pytest
import yaml

from harness.processes import report, servepin
from tests.support.machines import write_files

AWKWARD = ["a b", "it's", "$(HOME)", "中文", "--json"]


def test_the_pid_output_and_exit_status_are_the_commands():
    command = [sys.executable, "-m", "servepin", "run", "--", "sh", "-c", "echo $$; exit 7"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.read()) == process.pid
    assert process.returncode == 7


def test_signals_that_python_ignores_are_not_left_ignored():
    assert servepin("run", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_command_that_is_not_there_is_named():
    done = servepin("run", "--", "no-such-server")
    assert (done.returncode, "no-such-server" in done.stderr) == (2, True)


def test_strict_refuses_what_is_otherwise_a_warning_on_the_way():
    assert servepin("run", "--cpus", "4000", "--", "true").returncode == 0
    done = servepin("run", "--cpus", "4000", "--strict", "--", "true")
    assert (done.returncode, "cpus-outside-limits" in done.stderr) == (1, True)


def test_pasted_lines_keep_users_text():
    command = ["printf", "%s\\n", *AWKWARD]

    def pasted(form):
        return servepin(
            "run", "--dry-run", "--format", form, "--weight", "2", "--", *command
        ).stdout

    assert subprocess.getoutput(pasted("shell")).splitlines() == AWKWARD
    assert json.loads(pasted("dockerfile").removeprefix("CMD "))[-len(command) :] == command
    pod = yaml.safe_load(pasted("pod"))
    assert [word.replace("$$", "$") for word in pod["command"]] == command
    assert {"name": "SERVEPIN_WEIGHT", "value": "2"} in pod["env"]


def test_a_leading_env_is_read_as_variables():
    result = report("run", "--dry-run", "--", "env", "A=b c", "torchserve", "--version")[1]
    assert (result["command"], result["env"]) == (["torchserve", "--version"], {"A": "b c"})


@pytest.mark.parametrize(
    "source",
    [
        "raise ImportError('gone')",
        "from servepin.hooks import *\n@hookimpl\ndef servepin_chek(): pass",
    ],
)
def test_a_broken_plugin_is_left_out_with_a_warning(tmp_path, source):
    info = "broken-1.dist-info"
    files = {
        f"{info}/METADATA": "Name: broken",
        f"{info}/entry_points.txt": "[servepin]\nbroken = broken",
    }
    write_files(tmp_path, {**files, "broken.py": source})
    done = servepin("run", "--", "true", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "plugin 'broken' is left out" in done.stderr) == (0, True)


def test_explain_prints_a_code_and_suggests_a_near_one():
    assert "more workers than cores" in servepin("explain", "Cores-Shared").stdout
    done = servepin("explain", "core-shared")
    assert (done.returncode, "cores-shared" in done.stderr) == (2, True)
