"""TorchServe's own CPU launcher: whether it is found, whether it fits, and its arguments."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from servepin import CpuSet, Finding, FindingCode, counted, read_options
from servepin.hooks import Launch

from .command import interpreter
from .server import Server

_MODULE = "torch/backends/xeon/run_cpu.py"
_VALUES = {"node-id": "node", "core-list": "cpus", "ncores-per-instance": "cores"}
_SWITCHES = {
    "use-logical-core": {"smt": "on"},
    "enable-jemalloc": {"allocator": "jemalloc"},
    "enable-tcmalloc": {"allocator": "tcmalloc"},
}
_TURN_OFF = "Set cpu_launcher_enable=false, and start with `servepin run`."
NOT_FOUND = FindingCode(
    "torchserve-launcher-not-found",
    "TorchServe tests for its CPU launcher with a bare `python` from PATH, not with its own "
    "interpreter. From a venv that is not active the test fails, and workers start unpinned "
    "with one line in the log. `servepin run` puts the right interpreter first on PATH.",
)
WITH_PINNED = FindingCode(
    "torchserve-launcher-with-pinned",
    "TorchServe's CPU launcher confines each worker before `PinnedHandler` starts, and servepin "
    "takes that mask for your limit, so it cannot move or lend cores. Use one of the two; "
    "`servepin run` turns the launcher off.",
)
OUTSIDE_LIMITS = FindingCode(
    "torchserve-launcher-outside-limits",
    "TorchServe's CPU launcher reads only `lscpu`. It escapes a `taskset` mask, fails on CPUs "
    "outside a cpuset, and starts more threads than a quota can run.",
)
TOO_FEW_CORES = FindingCode(
    "torchserve-launcher-too-few-cores",
    "TorchServe's CPU launcher starts no worker of a model that has more workers than it can "
    "give cores to. Under `servepin run` they all start, and share the cores.",
)
STACKS_MODELS = FindingCode(
    "torchserve-launcher-stacks-models",
    "TorchServe's CPU launcher divides the whole machine once for each model, so every model "
    "gets the same cores, and two busy ones slow each other several times over.",
)
ON_SIBLINGS = FindingCode(
    "torchserve-launcher-on-siblings",
    "TorchServe's CPU launcher uses core numbers as CPU numbers. Where a core's hardware threads "
    "are numbered next to each other, it doubles up on half the cores and leaves the rest idle.",
)
ARGUMENTS = FindingCode(
    "torchserve-launcher-args",
    "`cpu_launcher_args` has an equivalent among servepin's options. The fix gives the block for "
    "model-config.yaml. When `servepin run` turns the launcher off, it passes the same settings "
    "as variables.",
)


def check(server: Server) -> Iterator[Finding]:
    if not server.settings.is_on("cpu_launcher_enable"):
        return
    if not is_found(server.launch):
        folder = shlex.quote(str(interpreter(server.launch).parent))
        yield NOT_FOUND.error(
            "cpu_launcher_enable=true would be dropped: TorchServe looks for the launcher with a "
            "bare `python`, and PATH has none with torch, so workers would run unpinned.",
            f'Start with `servepin run`, or with PATH={folder}:"$PATH".',
        )
    yield from conflicts(server)
    if options := translate(server.settings.get("cpu_launcher_args")):
        block = ", ".join(f"{name}: {value!r}" for name, value in options.items())
        yield ARGUMENTS.note(
            "servepin has options that do what cpu_launcher_args asks.",
            "To use them, set cpu_launcher_enable=false, start with `servepin run`, and write in "
            f"model-config.yaml: servepin: {{{block}}}",
        )


def translate(arguments: str) -> dict[str, str]:
    """The servepin options that do what `cpu_launcher_args` asks.

    A flag is left out when it asks for servepin's default, or has no effect on placement.
    """
    words = arguments.replace("=", " ").split()
    flags = {
        word[2:].replace("_", "-"): value
        for word, value in zip(words, [*words[1:], ""])
        if word.startswith("--")
    }
    settings = {name: flags[f] for f, name in _VALUES.items() if flags.get(f, "-1") != "-1"}
    for flag in filter(flags.__contains__, _SWITCHES):
        settings.update(_SWITCHES[flag])
    if "cpus" in settings:
        settings.pop("node", None)
    if flags.keys() & {"latency-mode", "throughput-mode"}:  # these override the flags above
        settings = {name: value for name, value in settings.items() if name == "allocator"}
        settings.update({"cores": "4"} if "latency-mode" in flags else {})
    if {"disable-numactl", "disable-taskset"} <= flags.keys():
        settings["pin"] = "off"
    return settings


def is_found(launch: Launch) -> bool:
    """Whether the bare `python` with which the frontend looks for the launcher would have torch."""
    python = shutil.which("python", path=launch.env.get("PATH", ""))
    if python is None:
        return False
    folder = Path(os.path.abspath(python)).parent
    if folder == interpreter(launch).parent:
        return True
    patterns = (f"{lib}/python*/*-packages/{_MODULE}" for lib in ("lib", "local/lib"))
    extra = launch.env.get("PYTHONPATH", "").split(os.pathsep)
    return any(any(folder.parent.glob(pattern)) for pattern in patterns) or any(
        Path(entry, _MODULE).is_file() for entry in extra if entry
    )


def conflicts(server: Server) -> Iterator[Finding]:
    """The reasons why the launcher would place these workers badly on this machine."""
    topology, limits = server.launch.machine.topology, server.launch.machine.limits
    options = read_options(translate(server.settings.get("cpu_launcher_args")), {})[0]
    cpus = options.cpus or (options.node and topology.cpus_of(options.node)) or topology.online
    available = len(cpus) if options.smt else len(topology.cores_in(cpus))
    models = [model for model in server.models if model.is_python and model.workers]
    if pinned := [model.name for model in models if model.has_pinned_handler]:
        yield WITH_PINNED.warning(
            f"TorchServe's CPU launcher is on, and {', '.join(pinned)} uses PinnedHandler. The "
            "launcher confines each worker first, so no core can be lent or moved.",
            _TURN_OFF,
        )
    if not cpus <= limits.cpus or (limits.quota or available) < available:
        quota = f" and a quota of {counted(limits.quota, 'CPU')}" if limits.quota else ""
        yield OUTSIDE_LIMITS.warning(
            f"TorchServe's CPU launcher divides CPUs {cpus}, but the server is allowed CPUs "
            f"{limits.cpus}{quota}.",
            _TURN_OFF,
        )
    workers, each = max((model.workers for model in models), default=0), options.cores or 1
    if workers * each > available:
        yield TOO_FEW_CORES.error(
            f"TorchServe's CPU launcher has {counted(available, 'core')} for "
            f"{counted(workers, 'worker')} of {counted(each, 'core')} each, so none would start.",
            _TURN_OFF,
        )
    if len(models) > 1:
        message = f"TorchServe's CPU launcher puts all {len(models)} models on the same cores."
        yield STACKS_MODELS.warning(message, _TURN_OFF)
    cores_taken = len(topology.cores_in(CpuSet(range(len(topology.cores)))))
    if not (options.smt or options.cpus) and cores_taken < len(topology.cores):
        yield ON_SIBLINGS.warning(
            f"TorchServe's CPU launcher takes CPUs 0-{len(topology.cores) - 1} for whole cores, "
            f"but here they are the hardware threads of {counted(cores_taken, 'core')}.",
            _TURN_OFF,
        )
