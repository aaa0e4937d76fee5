"""Real workers for the status and the doctor to look at."""

import contextlib
import subprocess
import sys
from pathlib import Path

from harness.processes import process_group, report, wait_for

PROGRAMS = Path(__file__).with_name("programs.py")
RUN = [sys.executable, "-m", "servepin", "run", "--"]


@contextlib.contextmanager
def started(program, *arguments, prefix=(), **options):
    """One of the programs in programs.py, once it is ready."""
    command = [*prefix, sys.executable, PROGRAMS, program, *arguments]
    with process_group(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as process:
        process.first_line = process.stdout.readline()
        assert process.first_line, "it ended before it was ready"
        yield process


def workers_when(condition):
    """The workers in `status --json`, as soon as they meet the condition."""

    def look():
        workers = report("status")[1]["workers"]
        return condition(workers) and workers

    return wait_for(look, 60)


def own_pid_namespace():
    """A command prefix, or None where this user may not make one."""
    prefix = ["unshare", "--pid", "--fork", "--mount-proc"]
    return None if subprocess.run([*prefix, "true"], capture_output=True).returncode else prefix
