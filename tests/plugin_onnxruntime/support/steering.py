"""Starting `program.py` and calling its methods."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.processes import process_group, wait_for


class Steered:
    """A running `Program`. Its methods are called as if it were here."""

    def __init__(self, process, log):
        self.process, self._log = process, log

    def __getattr__(self, method):
        return functools.partial(self._call, method)

    def _call(self, method, *arguments, **keywords):
        message = json.dumps([method, arguments, keywords], default=str)
        print(message, file=self.process.stdin, flush=True)
        value, failure = json.loads(self.process.stdout.readline() or '[0, "it ended"]')
        assert failure is None, f"{failure}\n{self.stderr}"
        return value

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.stderr

    @property
    def stderr(self):
        return Path(self._log.name).read_text()


def until(condition):
    """Wait for a condition, long enough for a loaded machine."""
    return wait_for(condition, 90)


@contextlib.contextmanager
def steered_program(prefix=(), python=sys.executable, program=None, **env):
    with tempfile.NamedTemporaryFile() as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        env = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **env}
        command = [*prefix, python, program or Path(__file__).with_name("program.py")]
        with process_group(command, env=env, text=True, **pipes) as process:
            yield Steered(process, log)
