"""A real TorchServe on loopback, started from an environment that is not on PATH."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from harness.processes import free_ports, process_group, servepin, wait_for

BIN = Path(sys.executable).parent
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def path_without_python():
    folders = os.environ["PATH"].split(os.pathsep)
    return os.pathsep.join(f for f in folders if not Path(f, "python").exists() or _has_java(f))


def _has_java(folder):
    return Path(folder, "java").exists()


def pack(store, name, handler, config=None, flags=(), env=None):
    """Build `store`/`name`.mar with servepin inside, from the text of a handler and a config."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "handler.py").write_text(handler)
        arguments = ["--model-name", name, "--handler", Path(folder, "handler.py"), *flags]
        if config:
            Path(folder, "model-config.yaml").write_text(config)
            arguments += ["-c", Path(folder, "model-config.yaml")]
        arguments += ["--export-path", store, "--archive-format", "zip-store", "--force"]
        done = servepin("pack", "torchserve", *arguments, env=env)
    assert done.returncode == 0, done.stderr


class TorchServe:
    """`with TorchServe(store) as server: server.register("m", workers=2)`.

    `prefix` goes before the command, `env` over this process's, and `properties` into
    config.properties, after the bytes of `config`. `models` are archives to load at start-up.
    Without a `store`, `config` must name one. With `may_exit`, `listens` tells if it came up.
    """

    def __init__(
        self, store, *, models=(), properties=None, env=None, prefix=(), config=b"", may_exit=False
    ):
        self._store, self._models, self._config, self._may_exit = store, models, config, may_exit
        self._properties, self._env, self._prefix = properties or {}, env or {}, prefix
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack as stack:
            # Short, since the workers' socket paths must fit in 108 bytes.
            self.folder = Path(tempfile.mkdtemp(prefix="ts-", dir="/tmp"))
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            output = stack.enter_context(open(self.folder / "output", "wb"))
            private = dict.fromkeys(("TMPDIR", "TEMP", "XDG_CACHE_HOME"), str(self.folder))
            # BaseHandler would import OpenVINO, which takes seconds and brings telemetry.
            (self.folder / "hidden").mkdir()
            (self.folder / "hidden/openvino.py").write_text("raise ImportError")
            private |= {"PYTHONPATH": str(self.folder / "hidden"), "PATH": path_without_python()}
            self.env, self.command = {**os.environ, **private, **self._env}, self._command()
            self.process = stack.enter_context(
                process_group(
                    self.command,
                    cwd=self.folder,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
            )
            wait_for(self._listens_or_exited, 180, "TorchServe to listen")
            self.listens = self.process.poll() is None
            assert self.listens or self._may_exit, self.log()
            if self.listens:
                self.pid = int((self.folder / ".model_server.pid").read_text())  # the JVM's
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _command(self):
        self.port, self.management_port, self.metrics_port, *grpc = free_ports(5)
        properties = {
            "inference_address": f"http://127.0.0.1:{self.port}",
            "management_address": f"http://127.0.0.1:{self.management_port}",
            "metrics_address": f"http://127.0.0.1:{self.metrics_port}",
            "grpc_inference_port": grpc[0],
            "grpc_management_port": grpc[1],
            "disable_system_metrics": "true",
            **self._properties,
        }
        config = self.folder / "config.properties"
        lines = "".join(f"{key}={value}\n" for key, value in properties.items())
        config.write_bytes(self._config + b"\n\n" + lines.encode())
        return [
            *self._prefix,
            *(BIN / "torchserve", "--start", "--foreground", "--ncs", "--ts-config", config),
            *(["--model-store", Path(self._store).absolute()] if self._store else []),
            *("--disable-token-auth", "--enable-model-api"),
            *(["--models", *self._models] if self._models else []),
        ]

    def _listens_or_exited(self):
        if self.process.poll() is not None:
            return True
        try:
            return self.manage("GET", "models") is not None
        except OSError:
            return False

    def log(self):
        return (self.folder / "output").read_text(errors="replace")

    def call(self, port, method, path, data=None, content_type="application/octet-stream"):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", data, method=method)
        request.add_header("Content-Type", content_type)
        with _DIRECT.open(request, timeout=180) as response:
            return response.read()

    def manage(self, method, path):
        return json.loads(self.call(self.management_port, method, path))

    def predict(self, name, data=b"x"):
        return json.loads(self.call(self.port, "POST", f"predictions/{name}", data))

    def register(self, archive, workers=1, name=None, query=""):
        """Returns the workers' pids."""
        name = name or archive
        path = f"models?url={archive}.mar&model_name={name}&initial_workers={workers}{query}"
        try:
            self.manage("POST", path)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{error.read()}\n{self.log()[-6000:]}") from None
        return self.workers(name, workers)

    def scale(self, name, workers):
        self.manage("PUT", f"models/{name}?min_worker={workers}&synchronous=true")
        return self.workers(name, workers)

    def unregister(self, name):
        self.manage("DELETE", f"models/{name}")

    def workers(self, name, count):
        """The pids, oldest first, once that many are ready."""

        def ready():
            workers = self.manage("GET", f"models/{name}")[0]["workers"]
            pids = [worker["pid"] for worker in workers if worker["status"] == "READY"]
            return len(pids) == count and all(Path(f"/proc/{p}").exists() for p in pids) and pids

        return wait_for(ready, 180, f"{count} workers of {name}")
