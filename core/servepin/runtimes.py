"""Teaching servepin about a library that a worker imports. examples/outside_runtime shows how."""

from ._base.findings import missing_extra
from ._base.imports import when_imported
from ._runtimes.automatic import automatic_worker
from ._runtimes.base import Runtime
from ._runtimes.table import known_runtimes, register
from ._worker.forks import on_fork

__all__ = [
    "Runtime",
    "automatic_worker",
    "known_runtimes",
    "missing_extra",
    "on_fork",
    "register",
    "when_imported",
]
