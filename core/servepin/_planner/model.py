"""The planner's input (`Request`) and output (`Plan`, `Placement`)."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, get_args

from .._base.cpuset import CpuSet
from .._base.findings import Finding
from .._base.options import Options
from .._system.machine.model import Limits

Activity = Literal["", "idle", "light", "active", "busy"]
ACTIVITIES = get_args(Activity)


class Placement(NamedTuple):
    """Where a worker runs, and with how many compute threads.

    `nodes` are its memory nodes. When not `pinned` it owns no cores and floats on `cpus`.
    `home` are the nodes where it loaded its weights, which later plans try to keep.
    """

    cpus: CpuSet
    nodes: CpuSet
    threads: int
    pinned: bool
    home: CpuSet = CpuSet()

    def as_json(self) -> dict[str, Any]:
        return {
            "cpus": list(self.cpus),
            "nodes": list(self.nodes),
            "threads": self.threads,
            "pinned": self.pinned,
        }

    def __str__(self) -> str:
        state = "pinned" if self.pinned else "floating"
        return f"cpus={self.cpus} nodes={self.nodes} threads={self.threads} {state}"


class Request(NamedTuple):
    """One worker, as the planner sees it.

    `max_threads` is the user's own thread count. `gpu_node` is the node of `options.gpu`, where
    known. A `fixed` request keeps its `previous` placement. Workers of one `name` with another
    `revision` are its predecessors in a rolling reload.

    A live worker also measures itself. `activity` is how much work it has had lately, and empty
    until that is known. It is `crowded` if it kept waiting for its cores while others idled.
    """

    name: str
    limits: Limits
    options: Options = Options()
    max_threads: int | None = None
    gpu_node: int | None = None
    fixed: bool = False
    previous: Placement | None = None
    revision: str = ""
    activity: Activity = ""
    crowded: bool = False


class Plan(NamedTuple):
    """A placement for each request, in their order. `concerns` has each request's findings."""

    placements: tuple[Placement, ...]
    concerns: tuple[tuple[Finding, ...], ...]

    @property
    def findings(self) -> list[Finding]:
        """Every distinct finding."""
        return list(dict.fromkeys(finding for each in self.concerns for finding in each))
