"""Finding models, versions and files in folders, by the server's rules."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from servepin import Finding, FindingCode, ServepinError

FORMATS = (".xml", ".onnx", ".pdmodel", ".pb", ".tflite")  # the server takes the first it finds
MAX_DEPTH = 3
_TOKENIZERS = ("openvino_tokenizer.xml", "openvino_detokenizer.xml")

FOLDER_SKIPPED = FindingCode(
    "ovms-folder-skipped",
    "A folder of the repository has no version folder, model file or `graph.pbtxt`, so it is "
    "not in the config. If it is a model, put its files in `NAME/1/`.",
)


class RepositoryModel(NamedTuple):
    """A model or a graph in a repository. `path` is its folder, or its only file."""

    name: str
    path: Path
    is_graph: bool = False


def children(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        cause = f"Cannot list {folder}: {error.strerror}."
        raise ServepinError(cause, "Give a folder that you can read.") from None


def candidates(folder: Path, without: Collection[str] = ()) -> list[Path]:
    """The files of which the server would take one, in an order that nobody can predict."""
    files = [path for path in children(folder) if path.name not in without and not path.is_dir()]
    by_format = [[path for path in files if path.suffix == suffix] for suffix in FORMATS]
    if not any(path.suffix == ".bin" for path in files):  # then an XML is only the last resort
        by_format.append(by_format.pop(0))
    found = next((paths for paths in by_format if paths), [])
    return [path for path in found if path.name == "saved_model.pb"] or found


def model_files(folder: Path) -> list[Path]:
    """The candidates without the tokenizers that optimum-intel exports beside a model."""
    return candidates(folder, without=_TOKENIZERS) or candidates(folder)


def versions(folder: Path) -> dict[int, Path]:
    """The folder of each version.

    The server reads a name's leading digits and opens the folder of that number, which for `02`
    or `2_old` may not exist.
    """
    digits = (re.match("[0-9]{1,18}", path.name) for path in children(folder) if path.is_dir())
    numbers = {int(found[0]) for found in digits if found} - {0}
    return {number: folder / str(number) for number in sorted(numbers)}


def served_versions(folder: Path, policy: Mapping[str, Any]) -> dict[int, Path]:
    present = versions(folder)
    if "specific" in policy:
        return {n: path for n, path in present.items() if n in policy["specific"]["versions"]}
    latest = 0 if "all" in policy else policy.get("latest", {}).get("num_versions", 1)
    return dict(list(present.items())[-latest:])


def graph_folder(folder: Path, graph_path: str = "graph.pbtxt") -> Path | None:
    """The folder in which the server finds a graph: `folder` itself, or its version 1."""
    return next((each for each in (folder, folder / "1") if (each / graph_path).is_file()), None)


def scan(repository: Path) -> tuple[list[RepositoryModel], list[Finding]]:
    """Every servable, by name. The repository may also be one model's folder or file."""
    if repository.is_file() and repository.suffix in FORMATS:
        return [RepositoryModel(repository.stem, repository)], []
    found: list[RepositoryModel] = []
    findings = []
    own = children(repository)
    is_export = repository / "openvino_model.xml" in own
    if is_export or graph_folder(repository) or has_versions(repository):
        found += _servables(repository, repository.name, MAX_DEPTH)
    else:
        found += [RepositoryModel(path.stem, path) for path in own if _is_model_file(path)]
        for folder in filter(Path.is_dir, own):
            found += (inside := list(_servables(folder, folder.name, 1)))
            if not inside:
                message = f"{folder} holds no version folder, model file or graph, and is left out."
                fix = f"Put the model's files in {folder / '1'}."
                findings.append(FOLDER_SKIPPED.warning(message, fix))
    if not found:
        raise ServepinError(
            f"{repository} holds no model." + "".join(f" {f.message}" for f in findings[:3]),
            "Lay models out as REPOSITORY/NAME/1/model.xml, or .onnx, .pdmodel, .pb or .tflite.",
        )
    return sorted(found), findings


def _is_model_file(path: Path) -> bool:
    """Whether a file outside a version folder is a model. An XML there may be anything."""
    if path.suffix == ".xml":
        return "model" in path.stem or path.with_suffix(".bin").exists()
    return path.suffix in FORMATS and not path.is_dir()


def has_versions(folder: Path) -> bool:
    """Whether `folder` holds version folders. In `2024/1`, 2024 is a model and no version."""
    numbered = [path for path in children(folder) if re.fullmatch("0*[1-9][0-9]*", path.name)]
    return any(path.is_dir() and (candidates(path) or not versions(path)) for path in numbered)


def _servables(folder: Path, name: str, depth: int) -> Iterator[RepositoryModel]:
    if graph_folder(folder):
        yield RepositoryModel(name, folder, is_graph=True)
    elif has_versions(folder):
        yield RepositoryModel(name, folder)
    elif files := list(filter(_is_model_file, model_files(folder))):
        yield from (
            RepositoryModel(name if len(files) == 1 else f"{name}/{f.stem}", f) for f in files
        )
    elif depth < MAX_DEPTH:
        for inner in filter(Path.is_dir, children(folder)):
            yield from _servables(inner, f"{name}/{inner.name}", depth + 1)
