"""Real workers on a real multi-node kernel. One boot runs all the checks of one file."""

import compileall
import functools
import json
import platform
import shutil
import sys

import pytest

from harness.faults.workers import ROOT
from tests.guest import image, lending_checks, placement_checks, qemu

BOOT_SECONDS = 900
MACHINES = {placement_checks: qemu.THREE_NODES_WITH_SMT, lending_checks: qemu.TWO_NODES}
FAULTS = {check: each for file in MACHINES for check, each in file.CHECKS.faults.items()}
pytestmark = [pytest.mark.extended, pytest.mark.timeout(BOOT_SECONDS + 300)]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    missing = [tool for tool in image.TOOLS if not shutil.which(tool)]
    if missing or platform.machine() != "x86_64":
        pytest.skip(f"needs Debian on x86_64 with QEMU; missing: {', '.join(missing)}")
    for source in (
        "core",
        "plugins",
        "harness",
        "tests/guest",
    ):  # compiling under emulation is slow
        compileall.compile_dir(ROOT / source, quiet=1)

    @functools.cache
    def boot(file):
        folder = tmp_path_factory.mktemp("guest")
        (folder / "results").touch()
        command = [sys.executable, "-m", file.__name__, "/mnt/results"]
        log = qemu.boot(MACHINES[file], command, folder, BOOT_SECONDS)
        rows = map(json.loads, (folder / "results").read_text().splitlines())
        return {(name, fault): rest for name, fault, *rest in rows}, log

    def of(check, fault):
        found, log = boot(sys.modules[check.__module__])
        return found.get((check.__name__, fault), ("did not run", log))

    return of


@pytest.mark.parametrize("check", list(FAULTS))
def test_check_passes(outcome, check):
    verdict, detail = outcome(check, None)
    assert verdict == "passed", detail


@pytest.mark.parametrize(
    ("check", "fault"),
    [(check, fault) for check, faults in FAULTS.items() for fault in faults],
)
def test_check_fails_with_its_fault(outcome, check, fault):
    verdict, detail = outcome(check, fault)
    assert verdict == "failed", detail
