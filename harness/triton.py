"""A real tritonserver, from NVIDIA's nvidia-pytriton wheel, on loopback."""

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

from harness.environments import install_environment
from harness.processes import free_ports, process_group, wait_for

DROP_IN = Path(__file__).resolve().parents[1] / "plugins/triton_python_backend/model.py"
_LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class TritonInstallation(NamedTuple):
    """The environment that holds the server, and in which its Python models run."""

    python: Path
    python_version: str
    site_directory: Path
    libpython_directory: str

    @property
    def server_directory(self):
        return self.site_directory / "pytriton/tritonserver"


@functools.cache
def install_triton():
    """Return this environment if it has the server, and otherwise `triton-server`."""
    has_server = importlib.util.find_spec("pytriton") is not None
    python = Path(sys.executable) if has_server else install_environment("triton-server")
    values = "get_python_version(), get_path('purelib'), get_config_var('LIBDIR')"
    program = f"from sysconfig import *; print({values}, sep='\\n')"
    output = subprocess.check_output([python, "-c", program], text=True)
    python_version, site_directory, libpython_directory = output.splitlines()
    return TritonInstallation(python, python_version, Path(site_directory), libpython_directory)


class TritonExited(Exception):
    """The server ended before it was live."""

    def __init__(self, status, log):
        super().__init__(f"tritonserver exited with {status}:\n{log}")
        self.status, self.log = status, log


class Triton:
    """A running server. `http`, `grpc` and `metrics` are addresses such as `127.0.0.1:8000`."""

    def __init__(self, process, ports, log_file):
        self.process, self._log_file = process, log_file
        self.http, self.grpc, self.metrics = (f"127.0.0.1:{port}" for port in ports)

    def log(self):
        return self._log_file.read_text(errors="replace")

    def metrics_text(self):
        with _LOOPBACK.open(f"http://{self.metrics}/metrics", timeout=30) as response:
            return response.read().decode()

    def call(self, path, body=None):
        """The status and JSON of a GET, or with a body of a POST, under /v2/."""
        data = None if body is None else json.dumps(body).encode()
        try:
            response = _LOOPBACK.open(f"http://{self.http}/v2/{path}", data, timeout=200)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.loads(response.read() or "{}")

    def stubs(self, model):
        """The pids of a model's instances, each of which is a child of the server."""
        pids = []
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if f"\nPPid:\t{self.process.pid}\n" in status.read_text():
                    words = status.with_name("cmdline").read_text().split("\0")
                    if len(words) > 1 and Path(words[1]).parent.parent.name == model:
                        pids.append(int(status.parent.name))
        return sorted(pids)

    def is_up(self):
        if self.process.poll() is not None:
            raise TritonExited(self.process.returncode, self.log())
        return "Started Metrics Service" in self.log()  # the last of the three to start


def _copy_backend(backends):
    """The wheel keeps a stub for each Python apart from the backend, where Triton looks."""
    installation = install_triton()
    stub = installation.server_directory / "python_backend_stubs" / installation.python_version
    shutil.copytree(installation.server_directory / "backends/python", backends / "python")
    shutil.copy(stub / "triton_python_backend_stub", backends / "python")


def triton_launch(repository, scratch):
    """The command, the environment and the three ports of a server with its files in `scratch`."""
    _copy_backend(Path(scratch, "backends"))
    ports = free_ports(3)
    command = [
        install_triton().server_directory / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={scratch}/backends",
        "--allow-gpu-metrics=false",
    ]
    for service, port in zip(("http", "grpc", "metrics"), ports):
        command += [f"--{service}-address=127.0.0.1", f"--{service}-port={port}"]
    return command, _environment({}), ports


def _environment(overrides):
    """The stub needs a shared libpython, and takes its prefix from the first python3 on PATH."""
    installation = install_triton()
    wheel_libraries = installation.site_directory / "nvidia_pytriton.libs"
    return {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(
            [installation.libpython_directory, str(wheel_libraries)]
        ),
        "PATH": os.pathsep.join([str(installation.python.parent), os.environ["PATH"]]),
        **{name: str(value) for name, value in overrides.items()},
    }


@contextlib.contextmanager
def running_triton(repository, *flags, env=None, prefix=(), seconds=240, python_backends=None):
    """Yields a `Triton` once its models have loaded, or raises `TritonExited`.

    `env` is laid over this process's environment. `prefix` goes before the command and must
    exec it, as taskset and `servepin run --` do. `python_backends` maps a backend's name to the
    model.py that implements it, which can stand in for a native backend that the wheel lacks.
    """
    with tempfile.TemporaryDirectory(prefix="triton-") as scratch:
        backends, log_file = Path(scratch, "backends"), Path(scratch, "log")
        command, _, ports = triton_launch(repository, scratch)
        for name, script in (python_backends or {}).items():
            (backends / name).mkdir()
            shutil.copy(script, backends / name / "model.py")
        region = Path(scratch).name
        command = [*prefix, *command, f"--backend-config=python,shm-region-prefix-name={region}-"]
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        try:
            with (
                log_file.open("wb") as log,
                process_group(
                    [*command, *flags], env=_environment(env or {}), stdout=log, **streams
                ) as process,
            ):
                server = Triton(process, ports, log_file)
                wait_for(server.is_up, seconds, "tritonserver to start")
                yield server
        finally:
            for left_by_a_kill in Path("/dev/shm").glob(f"{region}-*"):
                left_by_a_kill.unlink(missing_ok=True)
