import subprocess
import sys

import psutil
import pytest

from harness import timed_server
from harness.processes import free_ports, process_group


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


class TimedServer:
    """The command and the URL of a timed server on a free port."""

    def __init__(self):
        self.port = free_ports(1)[0]
        self.url = f"http://127.0.0.1:{self.port}/predict"

    def command(self, *flags):
        return [sys.executable, timed_server.__file__, str(self.port), *map(str, flags)]

    def pids(self):
        """Of all processes whose command line has this server's, such as its supervisor."""
        words = {timed_server.__file__, str(self.port)}
        found = psutil.process_iter(["cmdline"])
        return [each.pid for each in found if words <= set(each.info["cmdline"] or ())]


@pytest.fixture
def server():
    timed = TimedServer()
    yield timed
    assert timed.pids() == [], "a process was left running"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A timed server that is up: two workers at 20 ms. It writes each request to `record`."""
    timed = TimedServer()
    timed.record = tmp_path_factory.mktemp("running") / "record"
    command = timed.command("--ms", 20, "--workers", 2, "--record", timed.record)
    with process_group(command, stdout=subprocess.PIPE) as timed.process:
        timed.process.stdout.readline()
        yield timed
