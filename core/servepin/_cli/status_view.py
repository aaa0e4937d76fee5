"""The status as people read it: the picture of the machine, and a row for each worker."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from .._base.cpuset import CpuSet
from .._base.findings import counted
from .._observe.proc.cpu_times import busy_shares
from .._observe.status.model import Status, WorkerState
from ..console import printable
from . import picture

_WIDE = 120  # columns from which the table also has nodes and lending counters
_LEAST_ROWS = 2


def render(before: Status, now: Status, width: int, height: int | None = None) -> Group:
    """The whole view, with rates between the two readings. If it must fit a `height`, workers
    in trouble come first.
    """
    marks = picture.owner_marks([worker.placement for worker in now.workers])
    head = [
        _headline(before, now),
        picture.draw(now.machine, width, marks, _activity(before, now)),
        Text("Under each CPU: 0-9 busy, in tenths   A borrowed by A   ! drifted to", "dim"),
    ]
    legend = picture.legend(now.machine, marks)
    if not now.workers:
        return Group(*head, legend, Text(f"\nNo live workers in {printable(now.folder)}."))
    rows = list(enumerate(now.workers))
    free_lines = len(rows) if height is None else height - sum(len(t.split()) for t in head) - 1
    if free_lines >= len(rows) + len(legend.split()) + 1 or height is None:
        return Group(*head[:2], legend, head[2], "", _table(before, now, rows, width, height))
    tail: list[RenderableType] = []
    if free_lines < len(rows):
        rows.sort(key=lambda row: not any(_troubles(before, row[1])))
        rows = rows[: max(_LEAST_ROWS, free_lines - 1)]
        hidden = len(now.workers) - len(rows)
        tail = [Text(f"and {hidden} more: `servepin status` lists all", "dim")] if hidden else []
    return Group(*head, _table(before, now, rows, width, height), *tail)


def _headline(before: Status, now: Status) -> Text:
    workers = now.workers
    parts = [
        counted(len(workers), "worker"),
        f"{sum(bool(worker.borrowed_threads) for worker in workers)} borrowing",
    ]
    troubles = {
        "drifted": sum(worker.drifted for worker in workers),
        "overlapping": sum(bool(worker.overlap) for worker in workers),
        "throttled": sum(bool(_throttled(before, worker)) for worker in workers),
    }
    rare = {
        "over plan": sum(worker.over_plan for worker in workers),
        "not joined": sum(process.computing for process in now.unjoined),
    }
    troubles.update({word: count for word, count in rare.items() if count})
    counts = [Text(f"{n} {word}", "bold red" if n else "") for word, n in troubles.items()]
    return Text(", ").join([*map(Text, parts), *counts])


def _activity(before: Status, now: Status) -> dict[int, Text]:
    marks = {
        cpu: Text(str(min(9, int(share * 10))), "" if share >= 0.1 else "dim")
        for cpu, share in busy_shares(before.cpu_times, now.cpu_times).items()
    }
    for index, worker in enumerate(now.workers):
        marks.update(dict.fromkeys(worker.borrowed, picture.symbol(index)))
    for worker in now.workers:
        if worker.drifted and worker.actual:
            strayed = worker.actual - worker.placement.cpus - worker.borrowed
            marks.update(dict.fromkeys(strayed, Text("!", "bold red")))
    return marks


def _table(
    before: Status, now: Status, rows: list[tuple[int, WorkerState]], width: int, height: int | None
) -> Table:
    """A row for each worker. With a `height` each is cut to one line; otherwise it wraps."""
    extras = ["nodes", "requests", "loans", "waits"] if width >= _WIDE else []
    table = Table(box=None, pad_edge=False, collapse_padding=True, header_style="bold")
    for title in [
        "",
        "name",
        "pid",
        "threads",
        "busy",
        "planned",
        "actual",
        "cpu",
        *extras,
        "state",
    ]:
        free_text = title in ("name", "planned", "actual", "state")
        table.add_column(
            title,
            justify="left" if free_text else "right",
            overflow="fold" if height is None else "ellipsis",
            no_wrap=height is not None or not free_text,
            max_width={"name": width // 5, "planned": width // 7, "actual": width // 7}.get(title),
        )
    for index, worker in rows:
        placement, record = worker.placement, worker.record
        counters = [record.requests, record.loans, record.waits] if record else ["-"] * 3
        cells = [
            printable(worker.name),
            worker.pid,
            placement.threads,
            "?" if worker.busy_threads is None else worker.busy_threads,
            picture.wrappable(placement.cpus),
            picture.wrappable(worker.actual or CpuSet()) or "?",
            _cpu_use(before, now, worker),
            *([placement.nodes, *counters] if extras else []),
        ]
        table.add_row(picture.symbol(index), *map(str, cells), _state(before, worker))
    return table


def _cpu_use(before: Status, now: Status, worker: WorkerState) -> str:
    earlier = before.earlier(worker).cpu_seconds
    if earlier is None or worker.cpu_seconds is None or now.time <= before.time:
        return "?"
    return f"{(worker.cpu_seconds - earlier) / (now.time - before.time):.0%}"


def _state(before: Status, worker: WorkerState) -> Text:
    words = [Text(trouble, "bold red") for trouble in _troubles(before, worker)]
    if worker.borrowed_threads:
        loan = worker.borrowed or counted(worker.borrowed_threads, "thread")
        words.append(Text(f"borrows {loan}", "green"))
    remarks = {
        "unseen": worker.actual is None,
        "fixed": worker.fixed,
        "floating": not worker.placement.pinned,
        "gave up its share": worker.gave_up_share,
        "gave up its pin": worker.gave_up_pin,
    }
    if worker.cap:
        remarks[f"capped at {worker.cap.threads} by {printable(worker.cap.source)}"] = True
    words += [Text(word) for word, holds in remarks.items() if holds]
    return Text(", ").join(words or [Text("ok", "green")])


def _troubles(before: Status, worker: WorkerState) -> Iterator[str]:
    if worker.over_plan:
        yield "over plan"
    if worker.drifted:
        yield "drift"
    if worker.overlap:
        yield "overlap"
    if share := _throttled(before, worker):
        yield f"throttled {share:.0%}"


def _throttled(before: Status, worker: WorkerState) -> float:
    earlier = before.earlier(worker).throttling
    return worker.throttling.since(earlier).share if worker.throttling and earlier else 0.0
