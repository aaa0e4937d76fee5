"""A plugin's own exception stops no server, and shows a traceback only on request."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import servepin

pytestmark = pytest.mark.slow


@pytest.fixture
def broken(tmp_path):
    """The environment in which broken_plugin.py is installed and fails in the given hook."""
    record = tmp_path / "broken-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[servepin]\nbroken = broken_plugin\n")
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parent)])
    return lambda hook: {"PYTHONPATH": path, "BROKEN_HOOK": hook}


@pytest.mark.parametrize("hook", ["import", "recognize", "check", "mend"])
def test_run_starts_the_server_all_the_same(broken, hook):
    done = servepin("run", "--", "nice", "echo", "served", env=broken(hook))
    assert (done.returncode, done.stdout) == (0, "served\n")
    assert done.stderr.count("a dangling link") == 1


def test_strict_refuses(broken):
    done = servepin("run", "--strict", "--", "echo", "served", env=broken("mend"))
    assert (done.returncode, done.stdout) == (1, "")


def test_check_names_the_plugin_and_gives_the_traceback_on_request(broken):
    done = servepin("check", "--", "echo", env=broken("check"))
    assert done.returncode == 2
    assert "'broken' failed in servepin_check: FileNotFoundError: a dangling link" in done.stderr
    env = {**os.environ, **broken("check"), "SERVEPIN_LOG": "debug"}
    command = [sys.executable, "-m", "servepin", "check", "--", "echo"]
    assert "in fail_in" in subprocess.run(command, env=env, capture_output=True, text=True).stderr
