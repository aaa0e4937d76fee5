"""Faults of OpenMP runtimes: their own pinning, and several of them in one process."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from ...._base.cpuset import CpuSet
from ...._base.findings import Finding, FindingCode
from ...._base.openmp import binding_variables
from ...runtimes import openmp_libraries
from ..load import SLACK, Load, listed, named
from ..model import Process, Sample

MASK_COLLAPSED = FindingCode(
    "mask-collapsed",
    "With `OMP_PROC_BIND`, `OMP_PLACES`, `GOMP_CPU_AFFINITY` or `KMP_AFFINITY`, an OpenMP "
    "runtime pins the first thread to one core. Every later thread and child process inherits "
    "that mask, and sizes its pools for one core. Unset the variables, or give each worker "
    "places of its own.",
)
TWO_OPENMP_RUNTIMES = FindingCode(
    "two-openmp-runtimes",
    "One process has loaded several OpenMP runtimes, as when two wheels each bring one. Each "
    "keeps its own pool, whose threads spin on the cores that the other needs. Preload one, so "
    "that it takes all calls. It is a note once that is done, or if servepin sizes them.",
)


def collapsed_mask(sample: Sample, load: Load) -> Iterator[Finding]:
    """Binding that leaves one core. One pool with a thread on each core is not a fault."""
    loaded = {process.root for process in sample.processes if openmp_libraries(process.libraries)}
    places: dict[CpuSet, list[Process]] = defaultdict(list)
    for process in sample.processes:
        if (
            binding_variables(process.variables)
            and process.root in loaded
            and not process.placement
        ):
            cores = sample.topology.cores_in(process.mask)
            if len(cores) == 1 and process.cpuset - cores[0].cpus:
                places[process.mask].append(process)
    for place, processes in places.items():
        first, crowd = processes[0], load.of(processes).within(place)
        variables = binding_variables(first.variables)
        tree = [each for each in sample.processes if each.root == first.root]
        spread = any(not thread.mask & place for each in tree for thread in each.threads)
        chosen = any(re.search(r"(^|[{\[])\d", value) for value in variables.values())
        crowded = crowd.demand > len(place) * SLACK
        if crowded or not (spread or chosen):
            settings = " ".join(f"{name}={value}" for name, value in variables.items())
            harm = f"{len(crowd)} busy threads share it" if crowded else "no other core is used"
            yield MASK_COLLAPSED.warning(
                f"With {settings}, OpenMP has narrowed {listed(processes)} to {named(place)} of "
                f"{first.cpuset}. Later threads and child processes inherit that, and {harm}.",
                f"Restart the server after: unset {' '.join(variables)}",
            )


def two_runtimes(sample: Sample, load: Load) -> Iterator[Finding]:
    sharing: dict[tuple[str, ...], list[Process]] = defaultdict(list)
    for process in sample.processes:
        if len(runtimes := openmp_libraries(process.libraries)) > 1:
            sharing[tuple(runtimes)].append(process)
    for paths, processes in sharing.items():
        harmless = all(each.placement or _preloads(each, paths) for each in processes)
        yield TWO_OPENMP_RUNTIMES.finding(
            "note" if harmless else "warning",
            f"{len(paths)} OpenMP runtimes are loaded in {listed(processes)}: {listed(paths)}. "
            "Each can keep a pool of its own spinning on the same cores.",
            "Nothing, unless it is slow: one is preloaded, or servepin sizes them all."
            if harmless
            else f"Make one of them serve all callers: LD_PRELOAD={_most_compatible(paths)}",
        )


def _preloads(process: Process, paths: tuple[str, ...]) -> bool:
    preloaded = process.variables.get("LD_PRELOAD", "")
    return any(os.path.basename(path).partition(".so")[0] in preloaded for path in paths)


def _most_compatible(paths: tuple[str, ...]) -> str:
    """The one to preload: Intel's and LLVM's runtimes also answer calls meant for GNU's."""
    return shlex.quote(min(paths, key=lambda path: "gomp" in os.path.basename(path)))
