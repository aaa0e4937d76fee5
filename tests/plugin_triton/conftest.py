import pytest

from harness.triton import running_triton
from tests.plugin_triton import models
from tests.plugin_triton.host import Host
from tests.plugin_triton.launches import TritonLaunch

POLICIES = ["both,cpu-cores=0-1", "both,numa-node=0", "zero,cpu-cores=0-0", "one,cpu-cores=1-1"]


class ModelFiles(dict):
    """The same model in each format, each written into a directory of its own on first use."""

    def __init__(self, make_directory):
        self._make_directory = make_directory

    def __missing__(self, kind):
        suffix, write = {
            "onnx": ("onnx", models.write_onnx),
            "openvino": ("xml", lambda file: models.write_openvino(file, self["onnx"])),
            "exported": ("pt2", models.write_pt2),
            "aoti": ("pt2", lambda file: models.write_pt2(file, is_compiled=True)),
            "torchscript": ("pt", models.write_torchscript),
        }[kind]
        return self.setdefault(kind, write(self._make_directory(kind) / f"model.{suffix}"))


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return ModelFiles(tmp_path_factory.mktemp)


@pytest.fixture
def triton(tmp_path):
    return TritonLaunch(tmp_path)


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory, two_cpus):
    repository, ledger = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("ledger")
    flags = ["--model-control-mode=explicit", *(f"--host-policy={each}" for each in POLICIES)]
    flags += ["--host-pol", "model,cpu-cores=1-1"]
    env = {"SERVEPIN_DIR": ledger, "SERVEPIN_LEND": "0"}
    with running_triton(repository, *flags, env=env, prefix=two_cpus) as server:
        yield Host(server, repository, ledger)


@pytest.fixture
def host(shared_host):
    yield shared_host
    while shared_host.loaded:
        shared_host.unload(shared_host.loaded.pop())
