"""Ledger folders to inflict faults on."""

import contextlib
import fcntl
import json
import os
from pathlib import Path


def private_mounts(folder):
    """A command prefix that puts a small file system of the command's own on `folder`."""
    user = ["--map-root-user"] if os.geteuid() else []
    script = 'mount -t tmpfs -o size=256k tmpfs "$0" && exec "$@"'
    return ["unshare", *user, "--mount", "sh", "-c", script, str(folder)]


@contextlib.contextmanager
def other_version(folder):
    """The files of a live worker of a later release."""
    files = [Path(folder, name) for name in ("0.000001.worker", "plan.999", "board.999")]
    with contextlib.ExitStack() as stack:
        for file in files:
            draft = stack.enter_context(file.with_name("incoming").open("w"))
            fcntl.flock(draft, fcntl.LOCK_EX)
            print(json.dumps({"format": 999, "cpus": {"any": True}}), file=draft, flush=True)
            os.rename(draft.name, file)
            stack.callback(file.unlink)
        yield files
