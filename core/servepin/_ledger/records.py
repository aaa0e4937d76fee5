"""What the ledger's files say, as values and as JSON. Readers ignore fields they do not know."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.cpuset import CpuSet
from .._base.findings import Finding
from .._base.options import read_options
from .._planner.model import ACTIVITIES, Placement, Request
from .._system.machine.model import Limits, Quota

FORMAT = 1
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_MAX_SLOT = 1 << 16


class Entry(NamedTuple):
    """What a worker says of itself. `pid` means something only in `pid_namespace`.

    `caps` are the user's own thread counts in that process, by what set them.
    """

    request: Request
    pid: int
    pid_namespace: str
    caps: Mapping[str, int] = {}


class Assignment(NamedTuple):
    """What a plan gives one worker. `slot` is its place in the lending table.

    Workers with the same `quota` draw on the same CPU time; it is empty where none binds.
    `fair_threads` is its thread count when every worker is busy, or 0 if the plan does not say.
    """

    placement: Placement
    slot: int
    lends: bool
    quota: str
    findings: tuple[Finding, ...]
    fair_threads: int = 0


class PublishedPlan(NamedTuple):
    """An assignment for each entry file. `ignored` are the files that could not be read."""

    assignments: dict[str, Assignment]
    ignored: frozenset[str] = frozenset()


def _placement_json(placement: Placement) -> dict[str, Any]:
    return {
        name: str(value) if isinstance(value, CpuSet) else value
        for name, value in placement._asdict().items()
    }


def _placement(data: dict[str, Any]) -> Placement:
    return _parsed(data["cpus"], data["nodes"], data["threads"], data["pinned"], data["home"])


@functools.lru_cache(maxsize=1024)  # every worker reads every plan, and few placements change
def _parsed(cpus: str, nodes: str, threads: int, pinned: bool, home: str) -> Placement:
    parse = CpuSet.parse
    placement = Placement(parse(cpus), parse(nodes), int(threads), bool(pinned), parse(home))
    if not 1 <= placement.threads <= len(placement.cpus):
        raise ValueError("not a placement")
    return placement


def _count(value: Any) -> int | None:
    return None if value is None else abs(int(value))


def encode_entry(entry: Entry) -> bytes:
    request, limits = entry.request, entry.request.limits
    data = {
        "format": FORMAT,
        "name": request.name,
        "pid": entry.pid,
        "pid_namespace": entry.pid_namespace,
        "cpus": str(limits.cpus),
        "nodes": str(limits.nodes),
        "quotas": dict(limits.quotas),
        "shared_host": limits.shared_host,
        "options": request.options.as_text(),
        "max_threads": request.max_threads,
        "gpu_node": request.gpu_node,
        "fixed": request.fixed,
        "placement": request.previous and _placement_json(request.previous),
        "revision": request.revision,
        "activity": request.activity,
        "crowded": request.crowded,
        "caps": dict(entry.caps),
    }
    return json.dumps(data).encode()


def decode_entry(content: bytes) -> Entry | None:
    """The entry, or None if it is damaged or of another format."""
    try:
        data = json.loads(content)
        if data["format"] != FORMAT:
            return None
        limits = Limits(
            CpuSet.parse(data["cpus"]),
            CpuSet.parse(data["nodes"]),
            tuple(Quota(group, float(cpus)) for group, cpus in data["quotas"].items()),
            shared_host=bool(data["shared_host"]),
        )
        request = Request(
            str(data["name"]),
            limits,
            read_options(data["options"], {})[0],
            _count(data["max_threads"]),
            _count(data["gpu_node"]),
            bool(data["fixed"]),
            _placement(data["placement"]) if data["placement"] else None,
            str(data["revision"]),
            data["activity"] if data.get("activity") in ACTIVITIES else "",
            bool(data.get("crowded")),
        )
        caps = {str(source): int(count) for source, count in data.get("caps", {}).items()}
        return Entry(request, int(data["pid"]), str(data["pid_namespace"]), caps)
    except UNREADABLE:
        return None


def encode_plan(published: PublishedPlan) -> bytes:
    assignments = {
        name: {**assignment._asdict(), "placement": _placement_json(assignment.placement)}
        for name, assignment in published.assignments.items()
    }
    return json.dumps({"seats": assignments, "ignored": sorted(published.ignored)}).encode()


def decode_plan(content: bytes) -> PublishedPlan | None:
    try:
        data = json.loads(content)
        assignments = {
            name: Assignment(
                _placement(assignment["placement"]),
                int(assignment["slot"]) % _MAX_SLOT,
                bool(assignment["lends"]),
                str(assignment["quota"]),
                tuple(Finding(*finding[:4]) for finding in assignment["findings"]),
                abs(int(assignment.get("fair_threads", 0))),
            )
            for name, assignment in data["seats"].items()
        }
        return PublishedPlan(assignments, frozenset(data["ignored"]))
    except UNREADABLE:
        return None
