"""The server's own gRPC and REST worker threads: their defaults and their limits."""

from __future__ import annotations

USUAL_OPEN_FILES = 1024  # Linux's default limit, assumed where the server's is unknown
_RESERVED_FILES = 15


def most_rest_workers(open_files: int) -> int:
    """The `--rest_workers` above which the server exits, from 2026.2."""
    return (open_files - _RESERVED_FILES) // 6


def worker_counts(threads: int, *, rest: bool, open_files: int) -> dict[str, int]:
    """The server's own defaults, for a budget of `threads` instead of every CPU of the host.

    >>> worker_counts(192, rest=True, open_files=1024)
    {'grpc_max_threads': 1536, 'rest_workers': 144}
    """
    counts = {"grpc_max_threads": 8 * threads}
    if rest:  # a worker holds five files, and needs two more for its connections
        counts["rest_workers"] = max(2, min(threads, (open_files - _RESERVED_FILES) // 7))
    return counts
