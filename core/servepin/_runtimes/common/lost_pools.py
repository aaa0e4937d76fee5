"""Warning of a thread pool that a fork leaves behind, where nothing can start it again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from ..._base.interruptions import is_programs_own
from ..._worker.forks import on_fork
from ..._worker.joining import process_reporter
from ..rebuilding.model import POOL_LOST_IN_FORK


def warn_after_fork(library: str, outcome: str, has_started: Callable[[], bool]) -> None:
    """Report `pool-lost-in-fork` in each child that is forked after the pool has started."""
    lost = False

    def before() -> None:
        nonlocal lost
        lost = lost or has_started()

    def in_child() -> None:
        if lost:
            process_reporter()(
                POOL_LOST_IN_FORK.warning(
                    f"{library} started its threads before the fork, and this process has none of "
                    f"them. If it uses {library}, {outcome}.",
                    f"Use {library} only after the fork: drop --preload, or use the spawn start "
                    "method.",
                )
            )

    on_fork(before=before, in_child=in_child)


def threads_named(*prefixes: str) -> Callable[[], bool]:
    """A test of whether this process has a thread whose name starts with one of these."""
    return functools.partial(_has_thread, tuple(prefix.encode() for prefix in prefixes))


def _has_thread(prefixes: tuple[bytes, ...]) -> bool:
    for name in Path("/proc/self/task").glob("*/comm"):
        try:
            if name.read_bytes().startswith(prefixes):
                return True
        except OSError as error:  # the thread has just ended
            if is_programs_own(error):
                raise
    return False
