"""No supported runtime causes `interface-changed` at its latest release."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.environments import DEFAULT_PYTHON, get_lock_file, run_uv
from harness.python_servers import NO_TELEMETRY, SERVEPIN_RUN
from servepin.runtimes import known_runtimes
from tests.run_any.support.serving import python_in

PROGRAM = Path(__file__).with_name("support") / "import_runtime.py"
CHANGED_RELEASE = PROGRAM.with_name("changed_release")
# Each runtime's distribution, and the environment that has it.
RUNTIMES = {
    "bentoml": ("bentoml", "bentoml"),
    "celery": ("celery", "servers"),
    "ctranslate2": ("ctranslate2", "models"),
    "cv2": ("opencv-python-headless", "side-pools"),
    "gunicorn": ("gunicorn", "servers"),
    "kserve": ("kserve", "kserve"),
    "lightgbm": ("lightgbm", "models"),
    "litserve": ("litserve", "servers"),
    "llama_cpp": ("llama-cpp-python", "llama-cpp-python"),
    "numba": ("numba", "side-pools"),
    "onnxruntime": ("onnxruntime", "dev"),
    "openvino": ("openvino", "dev"),
    "polars": ("polars", "side-pools"),
    "ray": ("ray", "ray"),
    "sklearn": ("scikit-learn", "models"),
    "tensorflow": ("tensorflow-cpu", "tensorflow"),
    "tokenizers": ("tokenizers", "side-pools"),
    "torch": ("torch", "dev"),
    "transformers": ("transformers", "dev"),
    "ts.model_loader": ("torchserve", "dev"),
    "xgboost": ("xgboost-cpu", "models"),
}
# It exists only inside the server, where plugin_triton/server/test_unedited_models.py tests it.
TRITON_MODULE = "c_python_backend_utils"
EXTENDED_MODULES = {"bentoml", "kserve", "llama_cpp", "ray", "tensorflow"}  # slow to install


def import_runtime(module, **variables):
    """Return the output of a worker that imports `module`."""
    python, env = python_in(RUNTIMES[module][1]), {**os.environ, **NO_TELEMETRY, **variables}
    command = [*SERVEPIN_RUN, python, "-P", PROGRAM, module]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_every_runtime_is_listed():
    assert {runtime.module for runtime in known_runtimes()} == {*RUNTIMES, TRITON_MODULE}


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "module",
    [pytest.param(m, marks=[pytest.mark.extended] * (m in EXTENDED_MODULES)) for m in RUNTIMES],
)
def test_locked_release_causes_no_warning(module):
    output = import_runtime(module)
    assert "interface-changed" not in output
    assert "placement-failed" not in output


@pytest.mark.slow
def test_renamed_private_name_is_detected():
    variables = {"PYTHONPATH": str(CHANGED_RELEASE), "RENAME": "joblib:BatchedCalls"}
    assert "interface-changed" in import_runtime("sklearn", **variables)


@pytest.mark.extended
def test_locks_pin_latest_release_of_each_runtime():
    """It fails when a runtime has a new release. Run scripts/lock then."""
    command = ["pip", "compile", "--no-deps", "--python-version", DEFAULT_PYTHON, "-"]
    distributions = "\n".join(distribution for distribution, _ in RUNTIMES.values())
    pins = {
        pin.partition("==")[0]: pin for pin in run_uv(*command, input_text=distributions).split()
    }
    outdated = [
        pins[distribution]
        for distribution, environment in RUNTIMES.values()
        if pins[distribution] not in get_lock_file(environment).read_text().split()
    ]
    assert outdated == []
