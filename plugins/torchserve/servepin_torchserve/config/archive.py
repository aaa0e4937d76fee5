"""Reading a model archive without unpacking it: a .mar, a .tar.gz or a folder."""

from __future__ import annotations

import json
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from servepin import ServepinError
from servepin.files import decode_text, load_yaml

from .handler_source import build_pt2_error, mentions_pinned_handler, uses_stock_loader

MANIFEST = "MAR-INF/MANIFEST.json"
MAX_MEMBER_BYTES = 1 << 20
# A .tar.gz has no index and its manifest comes last, so all of it must be decompressed.
MAX_TAR_BYTES = 512 << 20
_MAX_KEPT_TAR_BYTES = 64 << 20
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, ValueError)

ReadMember = Callable[[str], "bytes | None"]


class NotOpened(ServepinError):
    """An archive that TorchServe may well load, but that is beyond what servepin reads."""


class Archive(NamedTuple):
    """What an archive says of its model.

    `name` is empty if the manifest gives none. `is_python` is false for the C++ backend.
    `faults` are what would keep the model's workers from starting. `torchscript_file` is the
    file that the handler is known to load as TorchScript, if any.
    """

    name: str
    version: str
    is_python: bool
    has_pinned_handler: bool
    config: dict[Any, object]
    faults: list[ServepinError]
    torchscript_file: str = ""


def handler_file(handler: str) -> str:
    """The file that a handler's name stands for.

    >>> handler_file("model"), handler_file("model.py:predict")
    ('model.py', 'model.py')
    """
    return handler.partition(":")[0].removesuffix(".py") + ".py"


def load_model_config(text: str, name: str) -> dict[Any, object]:
    """The settings in a model-config.yaml. Raises ServepinError where TorchServe refuses it."""
    config = load_yaml(text, name, extra="torchserve")
    if not isinstance(config, dict):
        raise ServepinError(
            f"{name} holds no settings, and TorchServe refuses such a file.",
            "Write keys with values in it, such as `batchSize: 1`, or leave the file out.",
        )
    for key in config:
        # Java reads a bare number, date, `on` or `no` as PyYAML does, and then casts to String.
        if not isinstance(key, str):
            raise ServepinError(
                f"{name} has the key {key}, which is not text, and TorchServe refuses it.",
                "Put that key in quotes.",
            )
    return config


def not_utf8(data: bytes, name: str) -> ServepinError | None:
    """The error that a worker would meet, since it opens its config and manifest as UTF-8."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return ServepinError(
            f"{name} is not UTF-8 (line {line}), and a TorchServe worker fails on that.",
            "Save it as UTF-8, and build the archive again.",
        )
    return None


def read_archive(path: Path) -> Archive:
    """Raises NotOpened past a limit, and ServepinError for what is not a model archive."""
    try:
        if path.is_dir():
            return _describe(path, _folder_reader(path))
        if path.suffix != ".mar":  # TorchServe takes any other file for a .tar.gz
            return _describe(path, _small_tar_members(path).get)
        with zipfile.ZipFile(path) as archive:
            return _describe(path, _zip_reader(archive))
    except ServepinError:
        raise
    except PermissionError as error:
        raise NotOpened(f"{path} cannot be read by this user", str(error)) from None
    except (OSError, *_DAMAGE) as error:
        raise ServepinError(
            f"{path} is not a model archive: {getattr(error, 'strerror', None) or error}.",
            "Check the name and the model store, or build the archive again.",
        ) from None


def _folder_reader(folder: Path) -> ReadMember:
    entries = list(folder.iterdir())
    root = entries[0] if len(entries) == 1 and entries[0].is_dir() else folder

    def read(name: str) -> bytes | None:
        if not (root / name).is_file():
            return None
        with open(root / name, "rb") as file:
            return file.read(MAX_MEMBER_BYTES + 1)

    return read


def _zip_reader(archive: zipfile.ZipFile) -> ReadMember:
    members = {os.path.normpath(member.filename): member for member in archive.infolist()}

    def read(name: str) -> bytes | None:
        if name not in members:
            return None
        with archive.open(members[name]) as file:
            return file.read(MAX_MEMBER_BYTES + 1)

    return read


def _small_tar_members(path: Path) -> dict[str, bytes]:
    too_large = NotOpened(f"{path} unpacks to more than the {MAX_TAR_BYTES >> 20} MiB that is read")
    if path.stat().st_size > MAX_TAR_BYTES:
        raise too_large
    members, kept = {}, 0
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            if member.offset_data + member.size > MAX_TAR_BYTES or kept > _MAX_KEPT_TAR_BYTES:
                raise too_large
            # TorchServe drops the first folder of each name.
            name = os.path.normpath(member.name.split("/", 1)[-1])
            wanted = member.isfile() and (name == MANIFEST or "/" not in name)
            if wanted and (file := archive.extractfile(member)):
                members[name] = file.read(MAX_MEMBER_BYTES + 1)
                kept += len(members[name])
    return members


def _describe(path: Path, read_member: ReadMember) -> Archive:
    def read(name: str) -> bytes | None:
        data = read_member(os.path.normpath(name))
        if data is not None and len(data) > MAX_MEMBER_BYTES:
            raise NotOpened(f"{name} in {path} is over the limit of {MAX_MEMBER_BYTES >> 20} MiB")
        return data

    faults: list[ServepinError] = []
    manifest = _manifest(read(MANIFEST), f"{MANIFEST} in {path}", faults)
    model = manifest["model"]
    handler = str(model.get("handler", ""))
    source = read(os.path.basename(handler_file(handler))) or b""
    has_pinned_handler = mentions_pinned_handler(source.decode("latin-1"))
    weights_file = ""
    if not model.get("modelFile") and uses_stock_loader(handler, source):
        weights_file = str(model.get("serializedFile", ""))[:200]
    if weights_file.endswith(".pt2") and not has_pinned_handler:
        faults.append(build_pt2_error(f"{weights_file} in {path}"))
    config: dict[Any, object] = {}
    if "configFile" in model:
        name = str(model["configFile"])
        config = _config(read(name), f"{name[:200]} in {path}", faults)
    return Archive(
        str(model.get("modelName") or ""),
        str(model.get("modelVersion") or "1.0"),
        manifest.get("runtime") != "LSP",
        has_pinned_handler,
        config,
        faults,
        weights_file if weights_file.endswith(".pt") else "",
    )


def _manifest(data: bytes | None, name: str, faults: list[ServepinError]) -> dict[str, Any]:
    if data is None:  # such a model is served by default_service_handler
        return {"model": {}}
    fix = "Build the archive again with torch-model-archiver."
    try:
        # The frontend keeps a number as it was typed, so version 1.10 is not 1.1.
        text = decode_text(data, name, limit=MAX_MEMBER_BYTES)
        manifest = json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise ServepinError(f"{name} is not JSON: {error}.", fix) from None
    if not isinstance(manifest, dict) or not isinstance(manifest.setdefault("model", {}), dict):
        raise ServepinError(f"{name} does not describe a model.", fix)
    if fault := not_utf8(data, name):
        faults.append(fault)
    elif data.decode().startswith("\ufeff"):
        cause = f"{name} starts with a byte order mark, and a TorchServe worker fails on that."
        faults.append(ServepinError(cause, "Save it as UTF-8 without a mark."))
    return manifest


def _config(data: bytes | None, name: str, faults: list[ServepinError]) -> dict[Any, object]:
    if data is None:
        fix = "Build the archive again, with --config-file."
        faults.append(ServepinError(f"{name} is missing, though the manifest names it.", fix))
        return {}
    if fault := not_utf8(data, name):
        faults.append(fault)
    try:
        return load_model_config(decode_text(data, name, limit=MAX_MEMBER_BYTES), name)
    except ServepinError as error:
        faults.append(error)
        return {}
