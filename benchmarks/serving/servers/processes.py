"""An unchanged app under gunicorn or the plain server, and for servepin under `servepin run`."""

import contextlib
import os
import subprocess
import sys

from benchmarks.serving import models
from harness.processes import free_ports, process_group, wait_for
from servepin._bench.load.endpoints import HttpEndpoint, HttpRequest

_FILE_KINDS = {"exported": "pt2", "onnxruntime": "onnx", "xgboost": "ubj", "ctranslate2": "ct2"}


def _command(runtime, model, port, workers, folder):
    arguments = (runtime, str(model), str(folder))
    if runtime in ("eager", "exported"):
        return [sys.executable, "-m", f"{__package__}.plain", port, workers, *arguments]
    flags = ["-w", workers, "-t", 300, "-b", f"127.0.0.1:{port}", "--log-level", "warning"]
    return [sys.executable, "-m", "gunicorn", *flags, f"{__package__}.apps:wsgi{arguments!r}"]


@contextlib.contextmanager
def deploy(server, setting, model, names, folder, prefix):
    if server in _FILE_KINDS:
        model.exported(_FILE_KINDS[server])
    requests = [HttpRequest(tensor.tobytes()) for tensor in models.inputs(model)]
    ports, log_file = free_ports(len(names)), folder / "log"
    run = [sys.executable, "-m", "servepin", "run", "--"] if setting.servepin else []
    env = {
        **os.environ,
        "XDG_RUNTIME_DIR": str(folder),  # for gunicorn's control socket
        "SERVEPIN_CACHE_DIR": str(folder.parent / "cache"),
        **setting.environment(folder / "ledger"),
    }
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(log_file.open("wb"))
        options = {"cwd": models.ROOT, "env": env, "stdout": log, "stderr": subprocess.STDOUT}
        commands = (_command(server, model, port, setting.workers, folder) for port in ports)
        parents = [
            stack.enter_context(process_group([*prefix, *run, *command], **options))
            for command in commands
        ]

        def all_loaded():
            assert all(parent.poll() is None for parent in parents), log_file.read_text()[-3000:]
            return len(list(folder.glob("*.ready"))) == setting.workers * len(names)

        wait_for(all_loaded, 300, f"the workers of {server}")
        pids = sorted(int(path.stem) for path in folder.glob("*.ready"))
        yield [HttpEndpoint(f"http://127.0.0.1:{port}/", requests) for port in ports], pids
