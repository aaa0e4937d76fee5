"""A worker from an archive that the first release packed shares a ledger with one of today's."""

import sys
import zipfile

import pytest

from harness.processes import report, servepin, thread_masks, wait_for
from tests.support.steps import serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unpacked(released, tmp_path_factory):
    """The archive as TorchServe unpacks it, to be put on a worker's PYTHONPATH."""
    folder = tmp_path_factory.mktemp("archive")
    folder.chmod(0o755)
    flags = ["--model-name", "m", "--handler", "base_handler", "--export-path", folder]
    done = servepin("pack", "torchserve", *flags, env={"PYTHONPATH": released})
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(folder / "m.mar") as archive:
        archive.extractall(folder / "m")
    assert (folder / "m/servepin/_options.py").exists()  # a module that only the release has
    return folder / "m"


@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")], ids="-then-".join)
def test_they_divide_the_cores_and_the_survivor_takes_them_back(python, unpacked, order):
    workers = {"old": python(PYTHONPATH=str(unpacked)), "new": python()}
    assert workers["old"](lambda: sys.modules["servepin"].__file__).startswith(str(unpacked))
    first, second = (workers[name].join(name) for name in order)

    def masks(worker):
        worker(serve)
        return thread_masks(worker.pid)

    wait_for(lambda: sorted([*masks(first), *masks(second)]) == ["0", "1"], 60, "a core each")
    assert {each["name"] for each in report("status")[1]["workers"]} == {"old", "new"}
    second.process.kill()
    wait_for(lambda: masks(first) == {"0-1"}, 60, "both cores")
