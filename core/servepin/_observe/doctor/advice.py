"""The fixes that the rules offer: only those that are not in force yet, and that can work."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ..._base.findings import counted
from ..._base.options import thread_cap
from ..._runtimes.base import Runtime
from ..runtimes import is_known_server, loaded_runtimes, reads_omp_num_threads
from .model import Process

_COMMON_VARIABLE = "OMP_NUM_THREADS"
BENCH = (
    "To measure the best number of workers, run `servepin bench --url URL -- COMMAND`, with "
    "{workers} in place of that number."
)


def runtimes_of(processes: Sequence[Process]) -> list[type[Runtime]]:
    return loaded_runtimes({path for process in processes for path in process.libraries})


def under_stock_launcher(processes: Sequence[Process]) -> bool:
    """Whether TorchServe's CPU launcher is among these."""
    return any("torch.backends.xeon.run_cpu" in process.command for process in processes)


def sizing_advice(processes: Sequence[Process], thread_budget: int) -> str:
    """How to fit these busy processes into this many compute threads."""
    unplaced = [process for process in processes if not process.placement]
    if len(processes) > thread_budget:
        fewer = f"Run at most {counted(thread_budget, 'worker')}"
        if any(process.busy_threads > 1 for process in unplaced):
            fewer += f" and {next(_for_unplaced(unplaced, 1))}"
        return f"{fewer}, or allow more CPUs. {BENCH}"
    threads = thread_budget // len(processes)
    return _either(
        _for_unplaced(unplaced, threads) if unplaced else _for_placed(processes, threads)
    )


def start_under_servepin(processes: Sequence[Process], flags: str = "") -> str | None:
    """The advice to use `servepin run`, unless it is in use or could not place these."""
    if any(process.under_run or process.placement for process in processes):
        return None
    if not all(map(_run_can_size, processes)):
        return None
    servers = len({process.root for process in processes})
    if servers == 1:
        return f"start the server with `servepin run {flags}-- COMMAND`"
    if all(process.is_python for process in processes):
        return f"start each with `servepin run --workers {len(processes)} {flags}-- COMMAND`"
    return None  # the first native program would claim all cores


def _run_can_size(process: Process) -> bool:
    if process.has_plugin or not process.libraries:  # unread, so nothing speaks against it
        return True
    if not process.is_python:
        return process.pid == process.root and reads_omp_num_threads(process.libraries)
    if any(each.kind == "model" for each in runtimes_of([process])):
        return True
    has_pool = reads_omp_num_threads(process.libraries) or runtimes_of([process])
    return is_known_server(process.command) and bool(has_pool)


def _for_unplaced(processes: Sequence[Process], threads: int) -> Iterator[str]:
    """The ways to give each of these processes this many threads, the best first."""
    if start := start_under_servepin(processes):
        yield start
    runtimes = runtimes_of(processes)
    names = _variables_that_work(processes, runtimes)
    in_force = [name for name in names if all(_is_set(each, name, threads) for each in processes)]
    if missing := [f"{name}={threads}" for name in names if name not in in_force]:
        yield f"set {' '.join(missing)} in the server's environment"
    settings = [
        f"{each.title}'s {each.thread_setting.format(threads=threads)}"
        for each in runtimes
        if each.thread_setting
    ]
    despite = f" (its threads do not follow {' or '.join(in_force)})" if in_force else ""
    own_pool = f"limit the program's own pool to {counted(threads, 'thread')}"
    if not settings:
        yield own_pool + despite
        return
    yield f"use {' and '.join(settings)} in the program{despite}"
    if in_force and not missing:
        yield own_pool


def _variables_that_work(processes: Sequence[Process], runtimes: list[type[Runtime]]) -> list[str]:
    """One variable for each runtime that reads any."""
    given = {name for process in processes for name in process.variables}
    names = [_variable_for(each, given) for each in runtimes if each.thread_variables]
    # Beside a model runtime, a BLAS library is most often numpy's, and does not do the work.
    no_model = not any(each.kind == "model" for each in runtimes)
    if no_model and any(not p.libraries or reads_omp_num_threads(p.libraries) for p in processes):
        names.insert(0, _COMMON_VARIABLE)
    return list(dict.fromkeys(names))


def _variable_for(runtime: type[Runtime], given: set[str]) -> str:
    """The common variable if the runtime reads it, unless a stronger one is set and would win."""
    candidates = (name for name in runtime.thread_variables if name in {*given, _COMMON_VARIABLE})
    return next(candidates, runtime.thread_variables[0])


def _is_set(process: Process, variable: str, threads: int) -> bool:
    return (thread_cap(process.variables, variable) or threads + 1) <= threads


def _for_placed(processes: Sequence[Process], threads: int) -> list[str]:
    """The ways out for workers that servepin places, and that still get in each other's way."""
    ways = []
    if len({process.ledger for process in processes}) > 1:
        ways.append("give all of them the same SERVEPIN_DIR")
    chosen = [process.chosen_cpus for process in processes if process.chosen_cpus]
    if any(one & other for one, other in itertools.combinations(chosen, 2)):
        ways.append("remove the `cpus` options, which overlap")
    planned = [p.placement.threads for p in processes if p.placement and p.over_plan]
    if planned or not ways:
        count = counted(min([threads, *planned]), "thread")
        ways.append(f"limit the program's own pool, which servepin does not size, to {count}")
    return ways


def _either(ways: Iterator[str] | list[str]) -> str:
    text = ", or ".join(ways)
    return f"{text[0].upper()}{text[1:]}."
