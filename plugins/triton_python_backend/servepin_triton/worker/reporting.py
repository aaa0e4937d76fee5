"""Showing an instance's placement and findings in Triton's log and metrics."""

from __future__ import annotations

import os
import threading
from typing import Any

from servepin import Finding, Placement, Worker

from .instance import Instance
from .triton_module import utils_module

_GAUGES = {
    "servepin_placement": "Always 1. The labels say where the instance runs.",
    "servepin_threads": "The instance's compute threads.",
    "servepin_cpus": "How many CPUs the instance may run on.",
    "servepin_pinned": "1 if the instance owns its cores, 0 if it floats on them.",
}


def log_finding(finding: Finding) -> None:
    logger = utils_module().Logger
    (logger.log_info if finding.severity == "note" else logger.log_warn)(f"servepin: {finding}")


class PlacementReport:
    """Writes the placement to the log and the metrics, now and whenever it changes."""

    def __init__(self, instance: Instance, policy: str, worker: Worker) -> None:
        self._policy = policy
        # Instance names repeat, and deleting a series would take a successor's with it.
        self._labels = {
            "model": instance.model,
            "version": instance.version,
            "model_instance": instance.name,
            "pid": str(os.getpid()),
        }
        self._families: dict[str, Any] = {}
        self._series: dict[str, Any] = {}
        self._has_metrics = True
        self._lock = threading.Lock()  # placements arrive on servepin's thread
        self._is_closed = False
        self._unsubscribe = worker.on_placement(self._on_placement)

    def close(self) -> None:
        """Delete the series, which would outlive an unload, and then their families."""
        self._unsubscribe()
        with self._lock:
            self._is_closed = True
            self._series.clear()
            self._families.clear()

    def _on_placement(self, placement: Placement) -> None:
        with self._lock:
            if not self._is_closed:
                self._show(placement)

    def _show(self, placement: Placement) -> None:
        logger = utils_module().Logger
        who = f"{self._labels['model_instance']} (pid {self._labels['pid']})"
        logger.log_info(f"servepin: {who} policy={self._policy} {placement}")
        try:
            if self._has_metrics:
                self._publish(placement)
        except Exception as error:
            self._has_metrics = False
            logger.log_warn(f"servepin: {who} has no metrics: {error}")

    def _publish(self, placement: Placement) -> None:
        # A label that is not a string aborts the server.
        where = {"policy": self._policy, "cpus": str(placement.cpus), "nodes": str(placement.nodes)}
        self._series.pop("servepin_placement", None)
        self._families.pop("servepin_placement", None)  # or it would keep the old series
        self._set("servepin_placement", 1, where)
        self._set("servepin_threads", placement.threads, {})
        self._set("servepin_cpus", len(placement.cpus), {})
        self._set("servepin_pinned", placement.pinned, {})

    def _set(self, name: str, value: float, labels: dict[str, str]) -> None:
        if name not in self._families:
            family = utils_module().MetricFamily
            self._families[name] = family(name=name, description=_GAUGES[name], kind=family.GAUGE)
        if name not in self._series:
            self._series[name] = self._families[name].Metric(labels=self._labels | labels)
        self._series[name].set(float(value))
