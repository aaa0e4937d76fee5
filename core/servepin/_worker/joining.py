"""Making this process a worker. A process has one worker at a time, however many adapters join."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.findings import Finding, FindingCode, ServepinError
from .._base.interruptions import is_programs_own
from .._base.locks import create_lock
from .._base.options import Options, disabled, parse_options, read_options
from .base import Worker
from .closing import hold_during_closerange
from .forks import on_fork
from .reporting import Reporter, log_finding

if TYPE_CHECKING:
    from .live import LiveWorker
    from .serving.pools import PoolManager

MAX_NAME = 1000
_ADVISORY = frozenset({"ledger-damaged", "ledger-entry-unreadable"})
NOT_LINUX = FindingCode(
    "not-linux",
    "Pinning needs Linux. Elsewhere every adapter passes through, so that the same handler runs "
    "on a laptop.",
)


class Framework(NamedTuple):
    """What an adapter knows and a plain program does not.

    `settings` are options from the config file named by `source`: a fault in them is reported,
    not raised. `also` are the keys there that the adapter reads itself. `workers` is the
    framework's own count, which holds until that many have joined. Workers of one name and
    another `revision` are predecessors. `log` may be called from any thread. `findings` are the
    adapter's own, to be reported with the worker's and to count under `strict`. `gpu` is the
    framework's choice of GPU, which any `gpu` option of the user's overrides. `own_variables`
    are thread counts in the environment that the framework set, and that are therefore no caps.
    `granted_cores` is the most that the worker owns by default. It may still borrow beyond that.
    """

    settings: Mapping[Any, object] = {}
    source: str = "the settings"
    also: tuple[str, ...] = ()
    workers: int | None = None
    revision: str = ""
    log: Callable[[Finding], None] = log_finding
    findings: Sequence[Finding] = ()
    gpu: object = None
    own_variables: tuple[str, ...] = ()
    granted_cores: int | None = None


class _Process:
    """The state that a process has once, across all its joins."""

    def __init__(self) -> None:
        self.lock = create_lock()
        self.worker: LiveWorker | None = None
        self.pools: PoolManager | None = None
        self.report = Reporter(log_finding)
        self.given: dict[Any, object] = {}
        self.gpu: object = None
        self.is_provisional = False

    def after_fork(self) -> None:
        self.lock = create_lock()
        if self.worker is not None:
            self.worker.forget_parent()

    def between_steps(self) -> contextlib.AbstractContextManager[object]:
        return self.worker.between_steps() if self.worker else contextlib.nullcontext()


_process = _Process()
on_fork(in_child=_process.after_fork)


def current_worker() -> Worker | None:
    """The worker that this process, or the parent that forked it, joined as and has not left."""
    worker = _process.worker
    return worker if worker is not None and worker.active else None


def process_reporter() -> Reporter:
    """Where this process's findings go, also before it has joined."""
    return _process.report


def join_process(
    name: str,
    framework: Framework,
    options: Mapping[str, object],
    size_runtimes: Callable[[LiveWorker], None],
    *,
    provisional: bool = False,
) -> Worker:
    """What `servepin.join` does, for a caller that supplies the runtimes.

    The name and framework of a `provisional` join are guesses, which a later join replaces.
    """
    parse_options(options, {})
    with _process.lock:
        if disabled(os.environ):
            return Worker(name)
        if current_worker() is None:
            _process.given, _process.gpu, _process.is_provisional = {}, None, True
            if _process.worker is not None:  # a new worker is told its findings again
                _process.report.findings = []
        if _process.is_provisional:
            _process.report.log = framework.log
        chosen = _read_options(framework, options)
        worker = _place(str(name)[:MAX_NAME], chosen, framework, size_runtimes)
        _process.is_provisional &= provisional
        unmet = [f for f in worker.findings if f.severity != "note" and f.code not in _ADVISORY]
        if chosen.strict and unmet:
            worker.leave()
            raise ServepinError(f"strict is on: {unmet[0].message}", unmet[0].fix)
        return worker


def _read_options(framework: Framework, options: Mapping[str, object]) -> Options:
    """Lay the new options over those of earlier joins, and report the faults in them."""
    _process.given.update(
        (key, value)
        for key, value in framework.settings.items()
        if value is not None and str(key).strip().lower() not in framework.also
    )
    _process.given.update((key, value) for key, value in options.items() if value is not None)
    if framework.gpu is not None:
        _process.gpu = framework.gpu
    weakest = {} if os.environ.get("SERVEPIN_GPU", "").strip() else {"gpu": _process.gpu}
    chosen, faults = read_options(
        {**weakest, **_process.given}, os.environ, source=framework.source, also=framework.also
    )
    for fault in (*framework.findings, *faults):
        _process.report(fault)
    return chosen


def _place(
    name: str, options: Options, framework: Framework, size_runtimes: Callable[[LiveWorker], None]
) -> Worker:
    if sys.platform == "linux":
        try:
            worker = _start(name, options, framework)
            size_runtimes(worker)
            return worker
        except Exception as error:
            if is_programs_own(error):
                raise
            _process.report.failure("joining", error)
            if _process.worker is not None:
                _process.worker.leave()
    else:
        message = f"servepin places workers only on Linux, and this is {sys.platform}."
        _process.report(NOT_LINUX.warning(message, "Nothing: it passes through."))
    passing_through = Worker(name)
    passing_through.findings = _process.report.findings
    return passing_through


def _start(name: str, options: Options, framework: Framework) -> LiveWorker:
    from .live import LiveWorker  # these need fcntl, which not every system has
    from .placing.share import Settings
    from .serving.pools import PoolManager

    pools = _process.pools = _process.pools or PoolManager(_process.report)
    pools.warns_of_memory_policy |= options.node is not None
    pools.disregard(framework.own_variables)
    cap = pools.variable_cap("OMP_NUM_THREADS")
    settings = Settings(
        name, options, framework.revision, framework.workers, cap, framework.granted_cores
    )
    worker = _process.worker
    if worker is None or not worker.active:
        worker = _process.worker = LiveWorker(settings, pools, _process.report)
        hold_during_closerange(_process.between_steps)
    elif _process.is_provisional:
        settings = settings._replace(expected=framework.workers or worker.settings.expected)
    else:
        # Only a forked child, which is a new worker, takes the new name.
        known = worker.settings._replace(options=options)
        settings = known._replace(name=name) if worker.is_standing_by else known
    worker.start(settings)
    return worker
