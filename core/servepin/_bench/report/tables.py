"""The tables that the terminal and the page both show, as text."""

from __future__ import annotations

from typing import NamedTuple

from ...console import format_bytes
from ..measurements import ONE_THREAD, SERVEPIN, STOCK, Result, load_name
from .outcome import Outcome

_MEASURES = {"rate": "rate", "mean": "mean latency", "p99": "p99 latency"}


class Row(NamedTuple):
    cells: list[str]
    is_recommended: bool = False


class Table(NamedTuple):
    """`groups` hold the rows of each load. The first `labels` columns are words, not figures."""

    title: str
    header: list[str]
    groups: dict[str, list[Row]]
    labels: int
    note: str


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 1000 else 1 if value >= 1 else 2}f}"


def _result_cells(result: Result, started: bool) -> list[str]:
    latencies = map(_figure, (result.mean_ms, result.p50_ms, result.p99_ms))
    return [
        result.setting if started else "as it runs",
        str(result.workers or "-"),
        _figure(result.requests_per_second) + " (behind)" * result.overloaded,
        *latencies,
        str(result.errors),
        format_bytes(result.memory) if result.memory else "-",
    ]


def results_table(outcome: Outcome) -> Table:
    chosen = outcome.recommendation and outcome.recommendation.candidate
    groups: dict[str, list[Row]] = {}
    for result in outcome.results:
        row = Row(_result_cells(result, outcome.started), result.candidate == chosen)
        groups.setdefault(load_name(result.load), []).append(row)
    rounds = max(result.rounds for result in outcome.results)
    client_cpu = max(result.client_cpu for result in outcome.results)
    note = (
        f"Latencies are in ms, over {rounds} round{'s' * (rounds > 1)}. "
        f"The client used at most {client_cpu:.2f} CPUs."
    )
    header = ["setting", "workers", "requests/s", "mean", "p50", "p99", "errors", "memory"]
    return Table("Results", header, groups, 1, note)


def ratios_table(outcome: Outcome) -> Table:
    """servepin against each setting by hand, at equal worker counts."""
    found: dict[tuple[str, str, str], dict[str, str]] = {}
    for each in outcome.comparisons:
        if each.setting == SERVEPIN:
            key = load_name(each.load), _MEASURES[each.measure], str(each.workers or "-")
            found.setdefault(key, {})[each.against] = f"{each.ratio} {' *'[each.ratio.differs]}"
    groups: dict[str, list[Row]] = {}
    for (load, name, workers), ratios in found.items():
        cells = [name, workers, *(ratios.get(other, "-  ") for other in (STOCK, ONE_THREAD))]
        groups.setdefault(load, []).append(Row(cells))
    header = ["ratio of", "workers", f"to {STOCK}  ", f"to {ONE_THREAD}  "]
    note = "In brackets is the 95% confidence interval. Only a ratio with * is beyond the noise."
    return Table("servepin against the other settings", header, groups, 1, note)


def tables(outcome: Outcome) -> list[Table]:
    if not outcome.results:
        return []
    return [table for table in (results_table(outcome), ratios_table(outcome)) if table.groups]
