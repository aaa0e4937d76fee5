"""The kernel's files, read from the live system or from a folder that stands in for it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

from ..._base.cpuset import CpuSet
from ..._base.findings import ServepinError
from ..errors import cause_of

Value = TypeVar("Value")
MAX_FILE = 4 << 20


class Sysroot:
    """Paths are relative to the root. An absent file is None; a malformed one is an error.

    So is a lack of descriptors or memory, which must not be mistaken for a missing limit.
    """

    def __init__(self, base: str = "/") -> None:
        self.base = base
        self.live = base == "/"

    def read(self, path: str) -> str | None:
        try:
            descriptor = os.open(os.path.join(self.base, path), os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            _raise_if_short(error)
            return None
        try:
            data = b""
            while len(data) < MAX_FILE and (piece := os.read(descriptor, 65536)):
                data += piece
        except OSError as error:
            _raise_if_short(error)
            return None
        finally:
            os.close(descriptor)
        return clean(data)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(os.path.join(self.base, folder)))
        except OSError as error:
            _raise_if_short(error)
            return []

    def identity(self, folder: str) -> str:
        """A name for a cgroup that holds across mount and cgroup namespaces."""
        if self.live:
            try:
                status = os.stat(os.path.join(self.base, folder))
            except OSError as error:
                _raise_if_short(error)
                return folder
            return f"{status.st_dev}:{status.st_ino}"
        return folder

    def parsed(self, path: str, parse: Callable[[str], Value]) -> Value | None:
        text = self.read(path)
        try:
            return None if text is None else parse(text)
        except (ValueError, IndexError, ArithmeticError):
            raise ServepinError(
                f"{os.path.join(self.base, path)} holds {(text or '')[:60]!r}, "
                "which is not what Linux writes there.",
                "If this is a snapshot, make it again with `servepin snapshot FILE.tar.gz`.",
            ) from None

    def cpus(
        self, folder: str, lists: tuple[str, ...], masks: tuple[str, ...] = ()
    ) -> CpuSet | None:
        """The set in the first of these files that exists."""
        for names, parse in ((lists, CpuSet.parse), (masks, CpuSet.from_mask)):
            for name in names:
                found = self.parsed(f"{folder}/{name}", parse)
                if found is not None:
                    return found
        return None

    def numbered(self, folder: str, prefix: str) -> list[int]:
        """The N of each `prefixN` in a folder, in order."""
        tails = (name[len(prefix) :] for name in self.names(folder) if name.startswith(prefix))
        return sorted(int(tail) for tail in tails if tail.isascii() and tail.isdigit())


def _raise_if_short(error: OSError) -> None:
    if cause_of(error) == "short" or error.errno is None:  # no number: a signal handler's timeout
        raise error


def clean(data: bytes) -> str:
    # Some kernels end a file in a newline and a NUL.
    return data.decode("utf-8", "surrogateescape").strip("\0\ufeff \t\r\n")


def field(text: str | None, name: str) -> str | None:
    """The value after `name:` in a file such as meminfo or status."""
    _, found, rest = (text or "").partition(f"{name}:")
    return rest.partition("\n")[0].strip() if found else None


def total_memory(meminfo: str) -> int | None:
    total = field(meminfo, "MemTotal")
    return None if total is None else int(total.split()[0]) * 1024
