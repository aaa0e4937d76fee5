"""Tell from a process's command and libraries which server, runtimes and pools it has."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Sequence

from .._base.findings import ServepinError
from .._launch.model import Launch
from .._launch.plugins import recognize
from .._runtimes.base import Runtime
from .._runtimes.table import known_runtimes
from .._system.machine.model import Machine

_OPENMP = re.compile(r"lib(gomp|iomp5?|omp)([-.].*)?\.so")
_BLAS = re.compile(r"lib(scipy_)?(openblas|mkl_rt|mkl_core|blis)")

runtime_table = functools.cache(known_runtimes)  # each call reads all installed packages


def loaded_runtimes(libraries: Iterable[str]) -> list[type[Runtime]]:
    """The runtimes of servepin's table that these libraries belong to."""
    paths = "\n".join(libraries)
    return [each for each in runtime_table() if any(part in paths for part in each.mapped_files)]


def is_known_server(command: Sequence[str]) -> bool:
    """Whether the command starts a server, such as gunicorn, whose workers join by themselves."""
    names = {os.path.basename(word).rstrip(":") for word in command[:4]}
    servers = (each for each in runtime_table() if each.kind == "server")
    return any(each.module.partition(".")[0] in names for each in servers)


def has_plugin(command: Sequence[str], machine: Machine) -> bool:
    """Whether a plugin recognises the command."""
    with contextlib.suppress(ServepinError):
        return bool(command and recognize(Launch(tuple(command), {}, machine)))
    return False


def openmp_libraries(libraries: Iterable[str]) -> list[str]:
    return sorted(path for path in libraries if _OPENMP.match(os.path.basename(path)))


def reads_omp_num_threads(libraries: Iterable[str]) -> bool:
    """Whether there is an OpenMP or a BLAS library among these."""
    names = map(os.path.basename, libraries)
    return any(_OPENMP.match(name) or _BLAS.match(name) for name in names)
