import subprocess

import pytest

from harness.faults.ledgers import private_mounts
from harness.faults.workers import WorkerGroup


@pytest.fixture
def group():
    with WorkerGroup() as made:
        yield made


@pytest.fixture(scope="session")
def _namespaces():
    done = subprocess.run([*private_mounts("/dev/shm"), "true"], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"needs a mount namespace: {done.stderr}")
