"""torch model files that the drop-in cannot load."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from servepin import Finding, FindingCode, ServepinError
from servepin.hooks import Launch
from servepin.torch_files import check_torchscript, read_pt2_contents, reject_misnamed_pt2

from ...pack.source import is_drop_in
from ...worker.drop_in.formats import find_model_file
from ..deployment import Deployment
from ..repository import Model

MODEL_FILE_INVALID = FindingCode(
    "triton-model-file-invalid",
    "The drop-in chooses a loader by the model file's suffix. This `.pt2` file is not an archive "
    "from `torch.export` or AOTInductor, or this `.pt` file is one. The model would fail to load.",
)


def check_model_files(deployment: Deployment) -> Iterator[Finding]:
    for model in deployment.repository.models:
        for file in _find_drop_in_files(model):
            for finding in _check_file(deployment.launch, model, file):
                yield deployment.about_model(model.name, finding)


def _find_drop_in_files(model: Model) -> Iterator[Path]:
    for version_directory in model.versions if model.backend == "python" else ():
        script = version_directory / "model.py"
        with contextlib.suppress(OSError, ServepinError):
            # A subclass with its own `initialize` may load the file in another way.
            if is_drop_in(script) and b"def initialize" not in script.read_bytes():
                yield find_model_file(version_directory)


def _check_file(launch: Launch, model: Model, file: Path) -> Iterator[Finding]:
    try:
        if file.suffix.lower() == ".pt2":
            read_pt2_contents(file)
        elif file.suffix.lower() == ".pt":
            reject_misnamed_pt2(file)
            yield from _check_torch_version(launch, model, file)
    except ServepinError as error:
        yield MODEL_FILE_INVALID.error(error.cause, error.fix)
    except OSError:  # the server may run as a user who can read it
        return


def _check_torch_version(launch: Launch, model: Model, file: Path) -> Iterator[Finding]:
    version = None
    if "EXECUTION_ENV_PATH" not in model.parameters:
        # The Python backend takes its packages from the first python3 on PATH.
        version = dataclasses.replace(launch, command=("python3",)).installed_version("torch")
    # Where the server is not installed, the local torch need not be the one that it will use.
    is_installed = launch.live and launch.executable is not None
    file_name = str(file.relative_to(model.folder.parent))
    return check_torchscript(file_name, version, "error" if is_installed else "warning")
