"""`servepin check -- llama-server …`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from servepin import Finding, FindingCode, counted, thread_cap
from servepin.console import format_bytes
from servepin.hooks import Launch, Report

from ..config.settings import THREADS, Settings
from .share import Share, default_threads, share_of, threads_of

TESTED_BUILD = "9222"
THREADS_OVER_BUDGET = FindingCode(
    "llama-threads-over-budget",
    "`--threads`, or one of its batch and draft forms, asks for more threads than the server has "
    "CPUs or quota. They wait for each other after every operator, so one that has no CPU stops "
    "them all. Zero and negative counts mean every CPU of the host. `servepin run` lowers it.",
)
THREADS_UNSIZED = FindingCode(
    "llama-threads-unsized",
    "Without `--threads`, llama-server starts a thread for each core of the host. It reads "
    "neither its cpuset, its affinity mask nor its CPU quota. `servepin run` adds the flag.",
)
OMP_IGNORED = FindingCode(
    "llama-omp-ignored",
    "llama-server passes its own thread count to OpenMP, so `OMP_NUM_THREADS` sizes only a BLAS "
    "library that it may use. Give `--threads` to size the server.",
)
MASK_OUTSIDE_LIMITS = FindingCode(
    "llama-mask-outside-limits",
    "`--cpu-mask` or `--cpu-range` names CPUs that the server was not given. Its threads then "
    "leave the mask that it was started with, or the kernel refuses and they stay unpinned.",
)
NUMA_LEAVES_SHARE = FindingCode(
    "llama-numa-leaves-share",
    "`--numa distribute` moves the threads to all CPUs of every node, and `--numa isolate` to "
    "all CPUs of one node, whichever CPUs the server was given. `--numa numactl` keeps them on "
    "the mask that the server starts with.",
)
MODEL_OVER_MEMORY = FindingCode(
    "llama-model-over-memory",
    "The model's files are larger than the memory limit. Mapped weights are then read from disk "
    "again for each token, and with `--no-mmap` or `--mlock` the server is killed.",
)
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")


def check(launch: Launch) -> Report:
    settings = Settings(launch)
    if not settings.serves:
        return Report(unchecked=["the command, which prints something and serves nothing"])
    report, share = Report(list(settings.faults)), share_of(launch, settings)
    report.server_version(launch, "llama.cpp", found=_installed_build(launch), assumed=TESTED_BUILD)
    report.findings += _check_threads(launch, settings, share)
    report.findings += _check_mask(launch, settings)
    report.findings += _check_numa(launch, settings, share)
    report.checked.append("thread counts, CPU masks and --numa against the CPUs and the quota")
    _check_memory(launch, settings, report)
    if settings.is_router:
        report.unchecked.append(
            "the router's models and presets: each model starts its own threads"
        )
    report.unchecked.append("other flags, and memory for the context and for a draft model")
    return report


def _installed_build(launch: Launch) -> str | None:
    """Only conda records the build where it can be read without starting the server."""
    if launch.executable is None:
        return None
    records = (launch.executable.resolve().parent.parent / "conda-meta").glob("llama.cpp-*.json")
    return next((record.name.split("-")[1] for record in records), None)


def _check_threads(launch: Launch, settings: Settings, share: Share) -> Iterator[Finding]:
    topology, fit = launch.machine.topology, share.placement.threads
    budget = f"{counted(fit, 'thread')} {'fits' if fit == 1 else 'fit'} {_limit(launch, share)}"
    for count in settings.counts:
        if (threads := threads_of(count, topology)) > fit:
            flag = count.setting.flags[0] if count.source == THREADS.variable else count.source
            message = f"{count.source} {count.given} starts {threads} threads, but {budget}."
            yield THREADS_OVER_BUDGET.warning(message, f"Pass `{flag} {share.threads}`.")
    if settings.has_main_count or settings.faults:
        return
    if (threads := default_threads(topology)) > fit:
        message = f"llama-server will start {threads} threads for the host's cores, but {budget}."
        yield THREADS_UNSIZED.warning(message, f"Pass `--threads {share.threads}`.")
    elif (cap := thread_cap(launch.env)) and cap < min(threads, share.threads):
        message = f"OMP_NUM_THREADS={cap} does not size llama-server, which starts {threads}."
        yield OMP_IGNORED.note(message, f"Pass `--threads {cap}`.")


def _limit(launch: Launch, share: Share) -> str:
    limits = launch.machine.limits
    if limits.quota is not None and limits.tight_quotas:
        return f"its share of a quota of {counted(limits.quota, 'CPU')}"
    return f"on CPUs {share.placement.cpus}"


def _check_mask(launch: Launch, settings: Settings) -> Iterator[Finding]:
    allowed, online = launch.machine.limits.cpus, launch.machine.topology.online
    asked = settings.mask & online or settings.mask  # `4-` stands for all from CPU 4 on
    if outside := asked - allowed:
        flags = " and ".join(settings.mask_flags)
        yield MASK_OUTSIDE_LIMITS.warning(
            f"With {flags}, llama-server asks for CPUs {outside}, but it may use only {allowed}.",
            f"Remove {flags}. To choose CPUs, give `servepin run` the option --cpus.",
        )


def _check_numa(launch: Launch, settings: Settings, share: Share) -> Iterator[Finding]:
    topology, cpus = launch.machine.topology, share.placement.cpus
    nodes = [node.cpus for node in topology.nodes.values() if node.cpus]
    if len(nodes) < 2 or settings.numa not in ("distribute", "isolate"):
        return
    spreads = settings.numa == "distribute"
    targets = [topology.online] if spreads else nodes
    if topology.cores_in(cpus) not in map(topology.cores_in, targets):
        where = "every node" if spreads else "the node that it happens to start on"
        yield NUMA_LEAVES_SHARE.warning(
            f"With {settings.numa_source} {settings.numa}, llama-server runs on all CPUs of "
            f"{where}, and not on its share, CPUs {cpus}.",
            "Pass `--numa numactl`.",
        )


def _check_memory(launch: Launch, settings: Settings, report: Report) -> None:
    machine = launch.machine
    limit = min(filter(None, (machine.limits.memory_limit, machine.memory)), default=None)
    if settings.is_router:
        return
    if settings.gpu_layers != "0" and (settings.gpu_layers or machine.gpus):
        report.unchecked.append("the model's memory, since layers may go to a GPU")
        return
    size = _model_bytes(launch.local_path(settings.model)) if settings.model else None
    if size is None or limit is None:
        missing = "the memory limit" if size else settings.model or "its download"
        report.unchecked.append(f"the model's memory, since {missing} cannot be read here")
        return
    report.checked.append(f"the model's {format_bytes(size)} against {format_bytes(limit)}")
    if size > limit:
        report.findings.append(
            MODEL_OVER_MEMORY.warning(
                f"{settings.model} takes {format_bytes(size)}, but the server may use "
                f"{format_bytes(limit)} of memory.",
                f"Allow more than {format_bytes(size)}, or serve a smaller quantisation.",
            )
        )


def _model_bytes(path: Path) -> int | None:
    """The first file of a split model stands for all its parts."""
    parts = [path]
    if split := _FIRST_PART.fullmatch(path.name):
        names = (f"{split[1]}-{n:05}-of-{split[2]}.gguf" for n in range(1, int(split[2]) + 1))
        parts = [path.with_name(name) for name in names]
    try:
        return sum(part.stat().st_size for part in parts)
    except (OSError, ValueError):
        return None
