"""conda-forge's llama-server under `servepin run`, watched through /proc."""

import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from harness.environments import NoEnvironment, install_environment
from harness.processes import free_ports, process_group, report, thread_masks, wait_for
from tests.support.cli import codes

pytestmark = pytest.mark.slow
RUN = [sys.executable, "-m", "servepin", "run"]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    from harness.gguf_model import write_gguf

    try:
        server = install_environment("llama.cpp").with_name("llama-server")
    except NoEnvironment as error:
        pytest.skip(str(error))
    model = write_gguf(tmp_path_factory.mktemp("model") / "model.gguf")
    return [server, "-m", model, "--offline", "--no-warmup", "-c", "1024", "--host", "127.0.0.1"]


class Server:
    def __init__(self, process, port, log):
        self.process, self.pid, self._port, self._log = process, process.pid, port, log

    def is_listening(self):
        return "server is listening" in self._log.read_text()

    def logged_threads(self):
        return int(re.search(r"n_threads = (\d+)", self._log.read_text())[1])

    def complete(self, tokens):
        body = {"prompt": [1, 140, 150], "n_predict": tokens, "temperature": 0, "ignore_eos": True}
        data = json.dumps({**body, "return_tokens": True}).encode()
        with urllib.request.urlopen(f"http://127.0.0.1:{self._port}/completion", data) as answer:
            return json.load(answer)["tokens"]

    def busy_threads(self):
        """How many threads take a real part of the CPU time of one long completion."""
        before = self._run_times()
        self.complete(400)
        used = [time - before.get(thread, 0) for thread, time in self._run_times().items()]
        return sum(time > max(used) / 4 for time in used)

    def _run_times(self):
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        stats = {
            task.name: (task / "stat").read_text().rpartition(")")[2].split() for task in tasks
        }
        return {thread: int(stat[11]) + int(stat[12]) for thread, stat in stats.items()}


@pytest.fixture
def start(command, tmp_path):
    """Starts a server behind a prefix, and returns once it listens or has exited."""
    with contextlib.ExitStack() as stack:

        def start(prefix, *flags, env=None):
            (port,) = free_ports(1)
            log = tmp_path / f"{port}.log"
            with log.open("w") as output:
                options = {"stdout": output, "stderr": subprocess.STDOUT}
                options["env"] = {**os.environ, **(env or {})}
                words = [*prefix, *command, "--port", port, *flags]
                server = Server(stack.enter_context(process_group(words, **options)), port, log)
            wait_for(lambda: server.is_listening() or server.process.poll() is not None, 120)
            return server

        yield start


@pytest.mark.parametrize(("options", "flags"), [(["--workers", 2], []), ([], ["-t", 1])], ids=str)
def test_two_copies_get_a_core_each_and_answer_as_stock(start, two_cpus, options, flags):
    expected = start(two_cpus, "-t", 1).complete(16)
    copies = [start([*two_cpus, *RUN, *options, "--"], *flags) for _ in range(2)]
    assert [copy.complete(16) for copy in copies] == [expected] * 2
    assert [copy.busy_threads() for copy in copies] == [1, 1]
    assert [thread_masks(copy.pid) for copy in copies] == [{"0"}, {"1"}]


def test_under_a_quota_it_runs_one_thread_where_stock_runs_more(cgroup, start, two_cpus):
    prefix = [*cgroup(quota=1).prefix, *two_cpus]
    assert start(prefix).logged_threads() > 1
    server = start([*prefix, *RUN, "--"])
    assert (server.logged_threads(), server.busy_threads()) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("", {"OMP_NUM_THREADS": "1"}),
        ("-t 0", {}),
        ("-t 5x --threads_batch 1", {"LLAMA_ARG_THREADS": "1"}),
        ("-t 5 -t 1 -Cr 0-", {}),
        ("", {"LLAMA_ARG_THREADS": "3"}),
        ("-t 1", {"LLAMA_ARG_THREADS": ""}),
        ("--threads=1", {}),
        ("-t1", {}),
        ("-Cr 1", {}),
        ("-C 0xg", {}),
        ("--numa all", {}),
    ],
    ids=str,
)
def test_check_agrees_with_the_server(start, command, two_cpus, flags, env):
    one_cpu = ["taskset", "-c", "0"]
    flags = flags.split()
    server = start(one_cpu, *flags, env=env)
    found = report("check", "--", *one_cpu, *command, *flags, env=env)[1]
    assert bool(codes(found, "error")) == (not server.is_listening())
    if server.is_listening():
        counts = [re.search(r"starts? (\d+) threads", f["message"]) for f in found["findings"]]
        assert next((int(count[1]) for count in counts if count), 1) == server.logged_threads()
