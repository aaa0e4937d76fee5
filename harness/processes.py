"""Running our commands, and reading what the kernel says of a process."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from servepin import CpuSet


def servepin(*arguments, env=None, **options):
    """Run the command line. `env` is laid over this process's environment."""
    done = subprocess.run(
        [sys.executable, "-m", "servepin", *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def report(command, *arguments, **options):
    """The exit status and the JSON of a subcommand."""
    done = servepin(command, "--json", *arguments, **options)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def thread_masks(pid):
    """The distinct affinity masks of a process's threads, from /proc, as text."""
    masks = set()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            status = (task / "status").read_text()
            masks.add(str(CpuSet.parse(status.split("Cpus_allowed_list:")[1].split()[0])))
    return masks


def wait_for(condition, seconds=10, what=None):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.02)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def process_group(command, **options):
    """A process in a group of its own, all of which is killed at the end."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def settle(*expected, seconds=10):
    """Wait until all threads of each `(process, mask)` have that mask."""
    wait_for(lambda: all(thread_masks(each.pid) == {mask} for each, mask in expected), seconds)
