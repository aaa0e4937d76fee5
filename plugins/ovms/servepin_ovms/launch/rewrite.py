"""`servepin run -- ovms ...`: claim cores, and size the workers and a single model to them."""

from __future__ import annotations

import json
import shlex

from servepin import Finding, FindingCode, Placement, counted
from servepin.hooks import Claim, Launch, Mend, Report

from ..checks.threads import expected_threads
from ..config import releases
from ..config.properties import PINNING, STREAMS, THREADS, count
from ..config.releases import Release
from ..config.workers import USUAL_OPEN_FILES, worker_counts
from ..models.servables import COMMAND_LINE, ModelReader, Servable
from .environment import counted_cpus, cpu_budget, open_files_limit, read_release
from .flags import Flags, number, read_flags, serves
from .served import read_served

# The tasks for which the server itself passes a thread count in a container.
_SIZED_TASKS = ("text_generation", "embeddings", "rerank")

WORKERS_SIZED = FindingCode(
    "ovms-workers-sized",
    "`servepin run` set the server's worker counts for the cores that it may use, where the "
    "server would count the whole host. Under a quota it also gives a single CPU model its thread "
    "count. Values that you pass are kept, except `--grpc_workers` above the usable CPUs, which "
    "would stop the server.",
)


def rewrite(launch: Launch) -> Mend | None:
    if not serves(launch):
        return None
    flags, release = read_flags(launch), read_release(launch, Report())
    share = launch.share("ovms")
    (placement,) = share.placements
    changes = _worker_flags(launch, flags, release, placement)
    # OpenVINO sizes its pools by the affinity mask, so a pinned server needs no thread count.
    if not placement.pinned and "config_path" not in flags:
        changes |= _thread_flags(launch, flags, release)
    edited = launch
    for name, value in changes.items():
        edited = edited.with_flag(f"--{name}", value)
    findings = [_without_promise_of_sizing(finding) for finding in share.findings]
    if changes:
        said = ", ".join(f"--{name} {shlex.quote(value)}" for name, value in changes.items())
        message = f"Sized to a budget of {counted(placement.threads, 'core')}: {said}."
        findings.append(WORKERS_SIZED.note(message, "Nothing, or pass these flags yourself."))
    return Mend.between(launch, edited, claim=Claim("ovms", placement), findings=findings)


def _worker_flags(launch: Launch, flags: Flags, release: Release, placement: Placement) -> Flags:
    counts = worker_counts(
        placement.threads,
        rest=bool(number(flags, "rest_port")),
        open_files=open_files_limit(launch) or USUAL_OPEN_FILES,
    )
    changes = {name: str(value) for name, value in counts.items() if name not in flags}
    # The claim narrows the mask, and the server refuses more gRPC workers than it has CPUs.
    if number(flags, "grpc_workers") > min(len(placement.cpus), counted_cpus(launch, release)):
        changes["grpc_workers"] = str(placement.threads)
    return changes


def _thread_flags(launch: Launch, flags: Flags, release: Release) -> Flags:
    """`--plugin_config` with a thread count added to the user's settings, where that is safe."""
    served = read_served(launch, flags, ModelReader(release, gpus=list, has_extension=True))
    model = next(iter(served.servables), None)
    if model is None or not _surely_takes_threads(model, flags, release):
        return {}
    passed, budget = model.properties, cpu_budget(launch, release)
    if THREADS in passed:
        return {}
    # OpenVINO cuts the streams to the threads, and the user's streams must stay.
    threads = max(1, budget.threads // model.copies, count(passed.get(STREAMS)))
    added = {THREADS: str(min(threads, expected_threads(model, budget)))}
    added |= {} if PINNING in passed else {PINNING: "NO"}
    return {"plugin_config": json.dumps(model.config["plugin_config"] | added)}


def _surely_takes_threads(model: Servable, flags: Flags, release: Release) -> bool:
    """Whether the model runs on the CPU, and the server passes `--plugin_config` on to it.

    Any other device refuses the CPU's keys, and older servers refuse the flag for a graph.
    """
    named_cpu = flags.get("target_device") == "CPU"
    default_cpu = "target_device" not in flags and not release.has(releases.PREFERS_GPU)
    if model.set_in != COMMAND_LINE or not (
        named_cpu or (default_cpu and (model.networks or model.is_graph))
    ):
        return False
    if not model.is_graph:
        return True
    takes_flag = (
        release.surely_has(releases.PLUGIN_CONFIG_WITH_GRAPH)
        or "plugin_config" in flags
        or "source_model" not in flags  # only releases that take the flag accept --model_path here
    )
    inferred = "task" not in flags and "openvino_model.xml" in model.networks
    return takes_flag and (inferred or flags.get("task") in _SIZED_TASKS)


def _without_promise_of_sizing(finding: Finding) -> Finding:
    """The planner's note says that pools are sized, but a config's pools are not ours to size."""
    if finding.code != "not-pinned":
        return finding
    return finding._replace(
        message="The server is not pinned: under a CPU quota, or in a pod that may use the whole "
        "host, other containers would pick the same cores."
    )
