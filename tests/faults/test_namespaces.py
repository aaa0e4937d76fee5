"""Containers that share one folder: their process ids mean nothing to each other."""

import os
from pathlib import Path

import pytest

from harness.processes import thread_masks, wait_for
from servepin._ledger.folder import Folder
from servepin._ledger.members import read_members

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("two_cpus", "_namespaces"),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a PID namespace"),
]


def masks_inside(member):
    """The member's own pid is that of `unshare`, and its child is the worker."""
    return thread_masks(Path(f"/proc/{member.pid}/task/{member.pid}/children").read_text().strip())


@pytest.mark.parametrize("proc", [["--mount-proc"], []], ids=["own /proc", "the host's /proc"])
def test_two_pid_namespaces_with_different_cpusets_share_one_folder(cgroup, group, proc):
    container = ["unshare", "--pid", "--kill-child", *proc]
    wide, narrow = (group.start([*cgroup(cpus=cpus).prefix, *container]) for cpus in ("0-1", "0"))
    wide.call("join")
    assert masks_inside(wide) == {"0-1"}
    narrow.call("join")
    assert [member.entry.pid for member in read_members(Folder(os.environ))] == [1, 1]
    wait_for(lambda: masks_inside(wide) == {"1"})
    assert masks_inside(narrow) == {"0"}
    assert wide.warnings() == narrow.warnings() == []
    group.kill(narrow)
    wait_for(lambda: masks_inside(wide) == {"0-1"})
