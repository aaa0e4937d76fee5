"""Measuring `ovms-gen-config`: its own cost, and its estimates beside real peaks."""

import json
import subprocess
import sys
from pathlib import Path

F32_CONFIG = '{"INFERENCE_PRECISION_HINT": "f32"}'
GENERATOR = str(Path(sys.executable).with_name("ovms-gen-config"))
_WATCH = Path(__file__).with_name("watch.py")


def watched_generator(*arguments):
    """The exit status, the JSON report, the seconds and the peak resident bytes."""
    command = [sys.executable, _WATCH, GENERATOR, "--json", *map(str, arguments)]
    status, out, seconds, peak = json.loads(subprocess.check_output(command))
    return status, json.loads(out), seconds, peak


def estimate_and_peak(model, *flags):
    """The host estimate, and the peak of a process that compiles and runs the model."""
    report = json.loads(subprocess.check_output([GENERATOR, model, "--verify", "--json", *flags]))
    (verified,) = report["verified"]
    assert verified["stage"] == "done", verified
    return report["memory"][0]["estimate"], verified["peak_memory"]
