"""What the user asks to pack: a model file, or a model.py of their own."""

from __future__ import annotations

from pathlib import Path

from servepin import ServepinError

from ..config.backends import is_version, version_folders
from ..config.model_config import config_file, read_config
from ..worker.drop_in.formats import find_model_file, format_of

_DROP_IN_IMPORT = b"from servepin_triton import FileModel"


def is_script(file: Path) -> bool:
    return file.suffix == ".py"


def is_drop_in(script: Path) -> bool:
    return script.is_file() and _DROP_IN_IMPORT in script.read_bytes()


def version_holding(file: Path) -> Path | None:
    """The version folder that `file` is in. Triton's layout also has `1/model.onnx/model.onnx`."""
    folder = file.absolute().parent
    folder = folder.parent if folder.name == "model.onnx" else folder
    return folder if is_version(folder.name) else None


def main_file_in(folder: Path, version: int | None) -> Path:
    """The file to pack from a version folder, or from a model folder's newest or given version."""
    if not is_version(folder.absolute().name) or version_folders(folder):
        versions = [v for v in version_folders(folder) if version in (None, int(v.name))]
        if not versions:
            raise ServepinError(
                f"{folder} holds no version folder{f' {version}' if version else ''}.",
                "Give a model's folder, one of its versions, or a model file.",
            )
        folder = versions[0]
    script = folder / script_name(folder.absolute().parent)
    return script if script.is_file() and not is_drop_in(script) else find_model_file(folder)


def script_name(model_folder: Path) -> str:
    """The name under which Triton looks for a Python model's script."""
    stated = read_config(config_file(model_folder))[1].text("default_model_filename")
    return stated if stated.endswith(".py") and Path(stated).name == stated else "model.py"


def files_of_model(file: Path) -> dict[str, Path]:
    """A model file and its separate weights, by the names that they get in a version folder."""
    model_format = format_of(file)
    if not file.stat().st_size:
        raise ServepinError(f"{file} is empty.", "Export or download the model again.")
    name_in_version = f"model{file.suffix.lower()}"
    companions = model_format.companions(file)
    for name, source in companions.items():
        is_outside = Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name
        if is_outside or name in (name_in_version, "model.py"):
            cause = f"{file} keeps weights in {name!r}, which is no place in its own folder."
            raise ServepinError(cause, "Export the model again, with its weights beside it.")
        if not source.is_file():
            raise ServepinError(f"{file} needs {source}, which is missing.", "Copy it there.")
    return {**companions, name_in_version: file}


def files_of_script(script: Path, name: str) -> dict[str, Path]:
    """A model.py, and all that lies beside it if it comes from a version folder."""
    if b"TritonPythonModel" not in script.read_bytes():
        raise ServepinError(
            f"{script} defines no TritonPythonModel.",
            "Give the model.py of a Python-backend model, or a model file.",
        )
    beside = script.parent.iterdir() if version_holding(script) else ()
    others = {path.name: path for path in beside if path.name not in ("__pycache__", script.name)}
    return {**others, name: script}
