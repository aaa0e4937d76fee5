"""Which backend Triton gives a model to, and which of the model's versions it serves."""

from __future__ import annotations

import os
import re
from pathlib import Path

from servepin import pbtxt

_BACKEND_OF_PLATFORM = {
    "ensemble": "ensemble",
    "libtorch": "pytorch",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
    "tensorflow_graphdef": "tensorflow",
    "tensorflow_savedmodel": "tensorflow",
    "tensorrt_plan": "tensorrt",
    "torch_aoti": "pytorch",  # since 2.67 (image 26.03), as is model.pt2
}
# In the order in which Triton looks for them.
_BACKEND_OF_FILE = {
    "model.savedmodel": "tensorflow",
    "model.graphdef": "tensorflow",
    "model.plan": "tensorrt",
    "model.onnx": "onnxruntime",
    "model.xml": "openvino",
    "model.pt": "pytorch",
    "model.pt2": "pytorch",
    "model.py": "python",
}
_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")


def stated_backend(config: pbtxt.Message) -> str:
    """The backend that config.pbtxt names, directly or through its platform or model file."""
    return (
        config.text("backend")
        or _BACKEND_OF_PLATFORM.get(config.text("platform"))
        or _BACKEND_OF_FILE.get(config.text("default_model_filename"), "")
    )


def backend_of(config: pbtxt.Message, folder: Path) -> str:
    """The model's backend, or an empty string where Triton cannot tell either.

    With no word in the config, Triton looks into the subfolder whose name sorts first, and at
    last takes what follows the dot in the model's name.
    """
    if stated_backend(config) or config.text("platform") or config.text("default_model_filename"):
        return stated_backend(config)
    first = sorted(filter(os.path.isdir, folder.iterdir()), key=os.fsencode)[:1]
    files = {name for subfolder in first for name in os.listdir(subfolder)}
    by_file = (backend for name, backend in _BACKEND_OF_FILE.items() if name in files)
    return next(by_file, folder.name.partition(".")[2])


def is_version(name: str) -> bool:
    """Whether Triton takes a folder of this name for a version. It skips `01`."""
    return bool(_VERSION.fullmatch(name))


def version_folders(folder: Path) -> list[Path]:
    """A model's versions, the newest first."""
    found = (path for path in folder.iterdir() if is_version(path.name) and path.is_dir())
    return sorted(found, key=lambda path: -int(path.name))


def served_versions(config: pbtxt.Message, versions: list[Path]) -> list[Path]:
    """Those of `versions` that the model's `version_policy` selects."""
    policy = config.message("version_policy")
    if policy.messages("specific"):
        wanted = set(map(pbtxt.integer, policy.message("specific").texts("versions")))
        return [path for path in versions if int(path.name) in wanted]
    if policy.messages("latest"):
        return versions[: max(0, policy.message("latest").number("num_versions"))]
    return versions if config.messages("version_policy") else versions[:1]
