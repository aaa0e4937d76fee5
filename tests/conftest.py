import contextlib
import importlib.metadata
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from packaging.version import Version

from harness.cgroups import ChildCgroup, NoCgroups
from harness.hub import configure_hub
from harness.released import NoHistory, unpack_release
from tests.support.remote import remote_python, without_root
from tests.support.skips import NO_SHARED_DATA

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
PLACEMENT_VARIABLES = ("SERVEPIN_", "OMP_", "GOMP_", "MKL_", "OPENBLAS_", "VLLM_", "KUBERNETES_")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if not config.option.basetemp:  # pytest's own is private, and workers run as another user
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="servepin-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    for name in [name for name in os.environ if name.startswith(PLACEMENT_VARIABLES)]:
        del os.environ[name]
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    configure_hub()


def pytest_collection_modifyitems(config, items):
    # Under a torch without TorchScript, these are left to the environment `oldest-python`.
    deselected = [item for item in items if item.get_closest_marker("torchscript")]
    if deselected and Version(importlib.metadata.version("torch")) >= Version("2.16"):
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if not item.get_closest_marker("torchscript")]


@pytest.fixture(autouse=True)
def ledger(tmp_path, monkeypatch):
    """Each test has a ledger folder of its own."""
    monkeypatch.setenv("SERVEPIN_DIR", str(tmp_path / "ledger"))
    return tmp_path / "ledger"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A PYTHONPATH under which Python imports the released servepin."""
    folder = tmp_path_factory.mktemp("released")
    folder.chmod(0o755)
    try:
        return unpack_release(folder)
    except NoHistory as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def two_cpus():
    """A command prefix that confines to CPUs 0 and 1, so that plans are the same on any host."""
    siblings = Path("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")
    if not {0, 1} <= os.sched_getaffinity(0) or siblings.read_text().startswith(("0-", "0,1\n")):
        pytest.skip("needs CPUs 0 and 1, on separate cores")
    return ["taskset", "-c", "0,1"]


@pytest.fixture
def cgroup():
    """Makes child cgroups: `cgroup(cpus="1")`, `cgroup(quota=1)`."""
    with contextlib.ExitStack() as stack:

        def make(**limits):
            try:
                return stack.enter_context(ChildCgroup(**limits))
            except NoCgroups as error:
                pytest.skip(str(error))

        yield make


@pytest.fixture
def python(two_cpus, tmp_path, tmp_path_factory, cgroup):
    """Starts remote Pythons on CPUs 0 and 1, as a user who is not root: `python().join("a")`.

    It asks for `cgroup` so that its processes end before their groups are removed.
    """
    if without_root():
        tmp_path.chmod(0o777)
        base_directory = tmp_path_factory.getbasetemp()
        base_directory.chmod(0o711)
        if "PYTEST_XDIST_WORKER" in os.environ:
            base_directory.parent.chmod(0o711)

    def start(*prefix, root=False, **env):
        command = [*two_cpus, *prefix, *([] if root else without_root())]
        return stack.enter_context(remote_python(command, {"HOME": str(tmp_path), **env}))

    with contextlib.ExitStack() as stack:
        yield start
