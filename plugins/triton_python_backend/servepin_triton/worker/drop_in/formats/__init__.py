"""One class for each format of model file. Each imports its runtime only when it is used."""

from __future__ import annotations

from pathlib import Path

from servepin import ServepinError

from .base import Inputs, ModelFormat, Run, Signature, Tensor
from .onnx import Onnx
from .openvino import OpenVino
from .pt2 import Pt2
from .torchscript import TorchScript

__all__ = ["Inputs", "ModelFormat", "Run", "Signature", "Tensor", "find_model_file", "format_of"]

_BY_SUFFIX: dict[str, type[ModelFormat]] = {
    ".pt2": Pt2,
    ".onnx": Onnx,
    ".xml": OpenVino,
    ".pt": TorchScript,
}


def format_of(file: Path) -> type[ModelFormat]:
    if file.suffix.lower() not in _BY_SUFFIX:
        raise ServepinError(
            f"{file} is in no format that servepin serves.",
            "Give a torch.export (.pt2), ONNX (.onnx), OpenVINO IR (.xml) or TorchScript (.pt) "
            "file.",
        )
    return _BY_SUFFIX[file.suffix.lower()]


def find_model_file(folder: Path) -> Path:
    """The folder's model file: the one that is named `model`, or else the only one."""
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() in _BY_SUFFIX)
    # A file is often left beside the one that it was converted to.
    suffixes = {path.suffix.lower() for path in files}
    if not suffixes.isdisjoint({".onnx", ".xml"}):
        files = [path for path in files if path.suffix.lower() != ".pt2"]
    files = [p for p in files if p.suffix != ".pt" or p.with_suffix(".pt2") not in files]
    files = [path for path in files if path.stem.lower() == "model"] or files
    if len(files) != 1:
        found = " and ".join(path.name for path in files) or "no model file"
        raise ServepinError(
            f"{folder} holds {found}.",
            "Put one of model.pt2, model.onnx, model.xml and model.pt beside model.py.",
        )
    # Triton's layout for an ONNX model with external weights is a folder, model.onnx/.
    return find_model_file(files[0]) if files[0].is_dir() else files[0]
