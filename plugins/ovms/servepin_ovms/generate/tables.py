"""The tables that `ovms-gen-config` prints: models, memory and verified results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import click

from servepin.console import format_bytes, printable

from ..config.properties import PINNING, STREAMS, THREADS
from ..memory.pools import MemoryPool, MemoryPools
from ..models.servables import Servable


def print_models(servables: Sequence[Servable]) -> None:
    rows = [
        [
            each.name,
            each.device,
            ", ".join(each.networks).replace("version ", "") or "-",
            *(each.properties.get(key, "-") for key in (THREADS, STREAMS, PINNING)),
            each.config.get("nireq", "-"),
        ]
        for each in servables
    ]
    _print(["model", "device", "versions", "threads", "streams", "pinning", "nireq"], rows)


def print_memory(pools: MemoryPools) -> None:
    rows = [row for pool in pools.by_name.values() for row in _memory_rows(pool)]
    _print(["memory", "model", "at least", "estimate", "largest buffer"], rows)


def print_verified(reports: Sequence[dict[str, Any]]) -> None:
    rows = [
        [
            report["name"],
            *(report.get(key) or "-" for key in ("threads", "streams", "nireq")),
            *(format_bytes(max(0, report[key])) for key in ("memory", "peak_memory")),
        ]
        for report in reports
    ]
    _print(["verified", "threads", "streams", "nireq", "memory added", "process peak"], rows)


def _memory_rows(pool: MemoryPool) -> Iterator[list[str]]:
    for usage in pool.usages:
        largest = max((buffer.size.known for buffer in usage.need.buffers), default=0)
        sizes = (*usage.need.size, largest)
        yield [pool.name, usage.label, *(format_bytes(size) if size else "-" for size in sizes)]
    total, limit = pool.memory.total, pool.allocation_limit
    shown = format_bytes(total) if total else "unchecked"
    yield [pool.name, "= needed", *map(format_bytes, pool.size), ""]
    yield [pool.name, "= available", shown, shown, format_bytes(limit) if limit else ""]


def _print(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Plain columns, never cut to the terminal's width, so that no name or size is lost."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for index, row in enumerate(cells if rows else ()):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()
        click.secho(line + "\n" * (index == len(rows)), bold=not index, err=True)
