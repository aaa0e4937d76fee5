"""Starting a Python server, with or without `servepin run`, and sending it requests."""

import contextlib
import ctypes
import http.client
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from harness.processes import free_ports, process_group, wait_for

SERVEPIN_RUN = [sys.executable, "-m", "servepin", "run", "--"]
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
NO_TELEMETRY = {
    "BENTOML_DO_NOT_TRACK": "true",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


class NoNamespace(Exception):
    """This user may not make a network namespace."""


class PythonServer:
    """A running server that answers a POST to `path` with JSON."""

    def __init__(self, process, port, path, log, isolated):
        self.process, self.port, self.path = process, port, path
        self._log, self._isolated = log, isolated

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def ask(self, clients=1, body=None):
        """The answers to that many requests at once, without those that failed."""
        assert self.process.poll() is None, self.log
        with ThreadPoolExecutor(clients, initializer=self._enter_its_network) as pool:
            return list(filter(None, pool.map(self._post, [json.dumps(body or {})] * clients)))

    def ask_until(self, condition, clients=1, body=None, seconds=90):
        """The latest answer of each process, by `pid`, once `condition` holds for them."""
        latest = {}

        def holds():
            latest.update((answer["pid"], answer) for answer in self.ask(clients, body))
            assert "[placement-failed]" not in self.log
            return latest and condition(latest)

        try:
            wait_for(holds, seconds)
        except AssertionError as error:
            raise AssertionError(f"the last answers were {latest}\n{self.log}") from error
        return latest

    def _enter_its_network(self):
        if self._isolated:
            with open(f"/proc/{self.process.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    def _post(self, body):
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        with contextlib.closing(link), contextlib.suppress(OSError):
            link.request("POST", self.path, body, {"content-type": "application/json"})
            response = link.getresponse()
            return json.load(response) if response.status == 200 else None
        return None


@contextlib.contextmanager
def python_server(command, *, cwd, env=None, path="/", isolated=False, port=None):
    """Start `command`, in which `{port}` stands for a free port that is also in $PORT.

    An `isolated` server runs in a network namespace with loopback alone. That is for servers
    which listen on every address, or which probe outside addresses as Ray does.
    """
    if isolated and subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        raise NoNamespace("needs a network namespace of its own: root, unshare and ip")
    port = port or free_ports(1)[0]
    words = [*(LOOPBACK_ONLY if isolated else []), *(str(w).format(port=port) for w in command)]
    with tempfile.TemporaryDirectory() as scratch, tempfile.NamedTemporaryFile() as log:
        folders = dict.fromkeys(["XDG_RUNTIME_DIR", "BENTOML_HOME", "RAY_TMPDIR"], scratch)
        env = {**os.environ, **NO_TELEMETRY, **folders, "PORT": str(port), **(env or {})}
        with process_group(words, cwd=cwd, env=env, stdout=log, stderr=log) as process:
            try:
                if isolated:
                    ours = os.readlink("/proc/self/ns/net")
                    wait_for(lambda: os.readlink(f"/proc/{process.pid}/ns/net") != ours)
                yield PythonServer(process, port, path, log, isolated)
            finally:
                _kill_descendants(process.pid)


def _kill_descendants(pid):
    """Ray and BentoML start their workers in process groups of their own."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
