"""Fork without exec. The campaign kills parents whose children live on."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("forks_while_serving.py")


@pytest.mark.slow
def test_a_child_forked_amid_requests_takes_its_own_share_and_leaves_the_parents(two_cpus):
    command = [*two_cpus, sys.executable, PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout == "1 " * 20 + "1\n", done.stderr
