"""A worker's placement as TorchServe metrics."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from servepin import Placement

GAUGES: dict[str, Callable[[Placement], int]] = {
    "ServepinThreads": lambda placement: placement.threads,
    "ServepinPinned": lambda placement: int(placement.pinned),
    "ServepinFirstCpu": lambda placement: placement.cpus.first,
    "ServepinNode": lambda placement: placement.nodes.first,
}


def _worker_label() -> str:
    """The number in the worker's socket name, which a respawn keeps, so series do not pile up."""
    sockets = [word.rpartition(".")[2] for word in sys.argv if ".ts.sock." in word]
    return sockets[0] if sockets else str(os.getpid())


def publish(metrics: Any, placement: Placement) -> None:
    """Add the gauges to `metrics`, which is a context's `metrics`."""
    from ts.metrics.dimension import Dimension
    from ts.metrics.metric_type_enum import MetricTypes

    for name, read in GAUGES.items():
        metrics.add_metric(
            name,
            read(placement),
            "count",
            dimensions=[Dimension("Worker", _worker_label())],
            metric_type=MetricTypes.GAUGE,
        )
