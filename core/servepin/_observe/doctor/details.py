"""Read what only a process's owner may: its variables, libraries, memory and open files."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._base.openmp import BINDING_VARIABLES
from ..._system.machine.model import Machine
from ..proc import files, memory
from ..proc.connections import waits_for_lock_only
from ..proc.processes import LIVE, environment
from ..runtimes import runtime_table
from ..unjoined import is_hooked, python_version, reason_for
from .model import VLLM_BINDING, Process


class Details(NamedTuple):
    """The processes, and the PIDs of those that were denied or not read in time."""

    processes: list[Process]
    denied: list[int]
    too_slow: list[int]


def add_details(
    processes: Sequence[Process],
    open_files: Mapping[int, Sequence[str]],
    machine: Machine,
    seconds: float,
) -> Details:
    """Complete the processes within about `seconds`, the busiest first."""
    deadline, found = time.monotonic() + seconds, {process.pid: process for process in processes}
    denied, too_slow = [], []
    for pid in sorted(found, key=lambda pid: -found[pid].used):
        try:
            environ = environment(pid)
            found[pid] = _with_environment(found[pid], environ, open_files[pid], machine)
            found[pid] = _with_maps(found[pid], environ, machine, deadline)
        except files.Denied:
            denied.append(pid)
        except TimeoutError:
            too_slow.append(pid)
    # A process that sets its own title overwrites the environment that /proc shows.
    under_run = {each.root for each in found.values() if each.under_run and each.pid == each.root}
    whole = [p._replace(under_run=p.under_run or p.root in under_run) for p in found.values()]
    return Details(whole, sorted(denied), sorted(too_slow))


def _with_environment(
    process: Process, environ: Mapping[str, str], open_files: Sequence[str], machine: Machine
) -> Process:
    names = {"OMP_NUM_THREADS", "LD_PRELOAD", VLLM_BINDING, *BINDING_VARIABLES}
    names.update(name for runtime in runtime_table() for name in runtime.thread_variables)
    return process._replace(
        variables={name: environ[name] for name in names if name in environ},
        gpu_nodes=memory.gpu_nodes(LIVE, machine.gpus, open_files, environ),
        under_run=process.under_run or is_hooked(environ),
        waits_for_lock=process.has_client and waits_for_lock_only(process.pid),
    )


def _with_maps(
    process: Process, environ: Mapping[str, str], machine: Machine, deadline: float
) -> Process:
    pid = process.pid
    libraries = memory.libraries(files.lines_until(f"{pid}/maps", deadline))
    python = python_version(files.link(f"{pid}/exe") or "", libraries)
    process = process._replace(libraries=libraries, is_python=python is not None)
    if is_hooked(environ) and not process.ledger and not process.has_plugin:
        reason = reason_for(process.command, environ, libraries, python, computing=True)
        process = process._replace(unjoined=reason)
    if len(machine.topology.nodes) > 1:
        by_node = memory.memory_by_node(files.lines_until(f"{pid}/numa_maps", deadline))
        process = process._replace(memory=by_node)
    return process
