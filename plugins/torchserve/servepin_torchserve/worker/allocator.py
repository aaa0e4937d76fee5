"""Finding jemalloc or tcmalloc, and telling whether the process has it."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from servepin import Finding, FindingCode

_FILES = {
    "jemalloc": ("libjemalloc.so.2", "libjemalloc.so.1", "libjemalloc.so"),
    "tcmalloc": ("libtcmalloc_minimal.so.4", "libtcmalloc.so.4", "libtcmalloc.so"),
}
_PACKAGES = {
    "jemalloc": "apt-get install libjemalloc2, or dnf install jemalloc",
    "tcmalloc": "apt-get install libtcmalloc-minimal4, or dnf install gperftools-libs",
}
NOT_LOADED = FindingCode(
    "torchserve-allocator-not-loaded",
    "`allocator` asks for jemalloc or tcmalloc and the worker runs without it. The library must "
    "be installed on the server, and preloaded before the worker starts. `servepin run` does "
    "that, and so does an archive built by `servepin pack torchserve`.",
)


def find_library(allocator: str, root: Path = Path("/")) -> Path | None:
    """The allocator's library, from the Python environment or Debian's or Red Hat's folders."""
    system = (f"usr/lib/{os.uname().machine}-linux-gnu", "usr/lib64", "usr/local/lib", "usr/lib")
    folders = [Path(sys.prefix, "lib"), *(root / folder for folder in system)]
    paths = (folder / name for folder in folders for name in _FILES[allocator])
    # LD_PRELOAD is split at spaces and colons, and has no quoting.
    return next((p for p in paths if p.is_file() and not set(str(p)) & set(" :")), None)


def is_loaded(allocator: str) -> bool:
    return f"/lib{allocator}".encode() in Path("/proc/self/maps").read_bytes()


def not_loaded(allocator: str) -> Finding:
    library = find_library(allocator)
    if library is None:
        cause, fix = "it is not installed", f"Run {_PACKAGES[allocator]}."
    else:
        cause = "it was not preloaded"
        fix = f"Start the server with `servepin run`, or with LD_PRELOAD={library}."
    return NOT_LOADED.warning(f"allocator={allocator} is not in use: {cause}.", fix)
