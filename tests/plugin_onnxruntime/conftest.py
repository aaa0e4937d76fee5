import contextlib

import pytest

from harness.onnx_chain import write_model
from tests.plugin_onnxruntime.support.steering import steered_program


@pytest.fixture(autouse=True)
def weights_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVEPIN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "onnxruntime-1"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "chain.onnx")


@pytest.fixture
def start(two_cpus):
    """Starts a steered program on CPUs 0 and 1, or under the command prefix that is given."""
    with contextlib.ExitStack() as stack:
        yield lambda prefix=two_cpus, **env: stack.enter_context(steered_program(prefix, **env))


@pytest.fixture
def neighbour(start):
    """Starts an idle worker that lends."""

    def join(**env):
        program = start(**env)
        program.join("neighbour")
        return program

    return join
