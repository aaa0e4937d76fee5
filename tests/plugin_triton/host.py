"""A running server with the calls that tests make on it, and a Python for it to run in."""

import contextlib
import json
import os

from harness.environments import create_environment
from harness.processes import report, thread_masks, wait_for
from harness.triton import install_triton
from tests.plugin_triton import models


def stock_python(folder):
    """A PATH whose python3 has the runtimes, and neither servepin nor what it depends on."""
    installation = install_triton()
    create_environment(folder, installation.python)
    site = folder / installation.site_directory.relative_to(installation.python.parents[1])
    for name in ("numpy*", "onnxruntime*", "openvino*", "packaging*"):
        for package in installation.site_directory.glob(name):
            (site / package.name).symlink_to(package)
    return os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])


class Host:
    """A server that loads models on request, with its repository and its ledger."""

    def __init__(self, server, repository, ledger):
        self.server, self.repository, self.ledger = server, repository, ledger
        self.loaded = set()

    def add(self, name, config, **contents):
        models.write_model(self.repository, name, config, **contents)
        return self.load(name)

    def add_reporter(self, name, config=""):
        return self.add(name, models.REPORTER_TENSORS + config, script="reporter")

    def load(self, name, config=None):
        """The error, or None."""
        self.loaded.add(name)
        body = {"parameters": {"config": json.dumps(config)}} if config else {}
        return self.server.call(f"repository/models/{name}/load", body)[1].get("error")

    def unload(self, name):
        self.server.call(f"repository/models/{name}/unload", {})
        wait_for(lambda: not self.server.stubs(name), 60)

    def ask(self, name):
        body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]}
        status, answer = self.server.call(f"models/{name}/infer", body)
        assert status == 200, answer
        return json.loads(answer["outputs"][0]["data"][0])

    def y(self, name, x):
        """The answer of a model that takes x and gives y."""
        body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [x]}]}
        status, answer = self.server.call(f"models/{name}/infer", body)
        assert status == 200, answer
        return answer["outputs"][0]["data"][0]

    def masks(self, *names):
        """Each instance's CPUs by /proc. One whose threads differ shows them all."""
        with contextlib.suppress(FileNotFoundError):
            pids = [pid for name in names for pid in self.server.stubs(name)]
            return sorted("|".join(thread_masks(pid)) for pid in pids)

    def workers(self):
        return report("status", env={"SERVEPIN_DIR": str(self.ledger)})[1]["workers"]
