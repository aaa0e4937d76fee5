"""Reading snapshots: the kernel's files that describe a machine, in a .tar.gz or a folder."""

from __future__ import annotations

import importlib
import io
import os
import posixpath
import tarfile
from collections import defaultdict

from ..._base.findings import ServepinError
from .sysroot import Sysroot, clean
from .topology import CPU

FORMAT = 1
FORMAT_FILE = "servepin-snapshot"
MAX_UNPACKED = 256 << 20
MAX_MEMBERS = 100_000
MAX_NAME = 1024
_COMPRESSION_MODULES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
_REMAKE = "Make it with `servepin snapshot FILE.tar.gz`."


class _Archive(Sysroot):
    """A snapshot held in memory, so that nothing in it can reach the disk."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._files: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self._folders: dict[str, set[str]] = defaultdict(set)
        with tarfile.open(fileobj=io.BytesIO(_unpack(path)), mode="r:") as archive:
            for count, member in enumerate(archive):
                if count >= MAX_MEMBERS:
                    raise ServepinError(f"{path} has over {MAX_MEMBERS:,} members.", _REMAKE)
                self._add(archive, member)
        # People also pack the folder that holds sys/ and proc/.
        tops = (name[: -len(CPU)] for name in self._folders if f"/{name}".endswith(f"/{CPU}"))
        self._top = min(tops, key=len, default="")

    def _inside(self, name: str) -> str:
        if len(name) > MAX_NAME:
            raise ServepinError(f"{self.base} has a name over {MAX_NAME} characters.", _REMAKE)
        name = posixpath.normpath(name)
        if name.startswith("/") or name.split("/")[0] == "..":
            raise ServepinError(f"{self.base} leads outside its folder, to {name!r}.", _REMAKE)
        return name

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = self._inside(member.name)
        if member.size > MAX_UNPACKED:  # a sparse file takes no space in the archive
            raise _too_large(self.base)
        if member.issym() or member.islnk():
            start = posixpath.dirname(name) if member.issym() else ""
            self._links[name] = self._inside(posixpath.join(start, member.linkname))
        elif member.isfile() and not member.issparse() and (file := archive.extractfile(member)):
            self._files[name] = clean(file.read())
        while name not in ("", "."):
            name, last = posixpath.split(name)
            if last in self._folders[name]:
                break
            self._folders[name].add(last)

    def _resolve(self, path: str) -> str:
        resolved = self._top
        for step in path.split("/"):
            resolved = posixpath.join(resolved, step)
            for _ in range(8):
                if resolved in self._links:
                    resolved = self._links[resolved]
        return resolved

    def read(self, path: str) -> str | None:
        return self._files.get(self._resolve(path))

    def names(self, folder: str) -> list[str]:
        return sorted(self._folders.get(self._resolve(folder), ()))


def _too_large(path: str) -> ServepinError:
    return ServepinError(f"{path} unpacks to over {MAX_UNPACKED >> 20} MiB.", _REMAKE)


def _unpack(path: str) -> bytes:
    """The tar inside, whatever the file is called: a browser may have unpacked it already."""
    with open(path, "rb") as file:
        stream, start = file, file.peek(8)
        for magic, module in _COMPRESSION_MODULES.items():
            if start.startswith(magic):  # not every Python is built with all three
                stream = importlib.import_module(module).open(file)
        data = stream.read(MAX_UNPACKED + 1)
    if len(data) > MAX_UNPACKED:
        raise _too_large(path)
    if data[257:262] != b"ustar":
        raise ServepinError(f"{path} is neither a folder nor a .tar.gz of a machine.", _REMAKE)
    return data


def _folder(path: str) -> Sysroot:
    """A snapshot that is a folder. Unpacking may have put one more around sys/ and proc/."""
    inner = [name for name in os.listdir(path) if os.path.isdir(os.path.join(path, name, CPU))]
    if len(inner) == 1 and not os.path.isdir(os.path.join(path, CPU)):
        path = os.path.join(path, inner[0])
    return Sysroot(os.path.abspath(path))


def open_snapshot(path: str) -> Sysroot:
    try:
        root = _folder(path) if os.path.isdir(path) else _Archive(path)
    except ServepinError:
        raise
    except Exception as error:  # each unpacker has errors of its own for a damaged file
        reason = getattr(error, "strerror", None) or error
        raise ServepinError(f"Cannot read the snapshot {path}: {reason}.", _REMAKE) from None
    written = root.read(FORMAT_FILE)
    if written not in (None, str(FORMAT)):
        raise ServepinError(
            f"{path} is a snapshot of format {written!r}, and this servepin reads {FORMAT}.",
            "Upgrade servepin.",
        )
    return root
