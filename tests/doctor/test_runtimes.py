"""Real ONNX Runtime and OpenVINO: the doctor names the cause, and each of its fixes clears it."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import process_group
from tests.doctor.asking import assert_all_clear, first_way, run_prefix, settings, warnings

pytestmark = pytest.mark.slow
SERVE = [sys.executable, Path(__file__).with_name("serve.py")]


@contextlib.contextmanager
def serving(command, variables=(), copies=1):
    """The PIDs, once all are busy."""
    options = {"env": {**os.environ, **dict(variables)}, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(process_group(command, **options)) for _ in range(copies)]
        assert all(process.stdout.readline() for process in processes)
        yield [process.pid for process in processes]


def follow_both_fixes(finding, prefix, command, copies=1):
    with serving([*prefix, *command], settings(finding["fix"]), copies) as pids:
        assert_all_clear(*pids)
    run = run_prefix(first_way(finding))
    assert run
    with serving([*prefix, *run, *command], copies=copies) as pids:
        assert_all_clear(*pids)


@pytest.mark.usefixtures("two_cpus")
def test_onnxruntime_under_a_quota(model, cgroup):
    prefix, command = cgroup(quota=1).prefix, [*SERVE, "onnxruntime", model]
    with serving([*prefix, *command]) as pids:
        finding = warnings(*pids)["threads-over-quota"]
    assert "a quota of 1 CPU" in finding["message"]
    follow_both_fixes(finding, prefix, command)


@pytest.mark.usefixtures("two_cpus")
def test_onnxruntime_under_taskset(model):
    prefix, command = ["taskset", "-c", "0"], [*SERVE, "onnxruntime", model]
    with serving([*prefix, *command]) as pids:
        finding = warnings(*pids)["threads-outside-mask"]
    assert "ONNX Runtime's default pool" in finding["message"]
    follow_both_fixes(finding, prefix, command)


@pytest.mark.extended
def test_two_pinned_openvino_processes(model, two_cpus):
    command = [*SERVE, "openvino", model]
    pinned = {"INFERENCE_NUM_THREADS": "1", "ENABLE_CPU_PINNING": "YES"}
    with serving([*two_cpus, *command], pinned, copies=2) as pids:
        finding = warnings(*pids)["workers-stacked"]
    assert "pinned to CPU 0" in finding["message"]
    follow_both_fixes(finding, two_cpus, command, copies=2)
