"""A Python process that runs the functions it is sent, so that a test can be several workers."""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle

from harness.processes import process_group
from tests.support import steps

_ROOT = Path(__file__).resolve().parents[2]
NOBODY = 65534


class Remote:
    """`remote(function, *arguments)` calls the function there, and returns its value."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid

    def send(self, function, *arguments):
        module = sys.modules[function.__module__]
        if module.__name__.rpartition(".")[2].startswith("test_"):  # it must not import pytest
            cloudpickle.register_pickle_by_value(module)
        self.process.stdin.write(cloudpickle.dumps((function, arguments)))
        self.process.stdin.flush()

    def receive(self):
        value, failure = pickle.load(self.process.stdout)
        assert failure is None, failure
        return value

    def __call__(self, function, *arguments):
        self.send(function, *arguments)
        return self.receive()

    def join(self, *name, **options):
        self(steps.join, name, options)
        return self


@functools.cache
def without_root():
    """A command prefix that gives up root, since users' workers do not have it."""
    if os.geteuid():
        return []
    prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    probe = [*prefix, sys.executable, "-c", "import cloudpickle, servepin"]
    if subprocess.run(probe, capture_output=True).returncode:  # Python is in root's home
        prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return prefix


@contextlib.contextmanager
def remote_python(prefix=(), env=None):
    env = {**os.environ, **(env or {})}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(_ROOT)]))
    command = [*prefix, sys.executable, "-c", "import tests.support.steps as s; s.answer_calls()"]
    with process_group(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Remote(process)
