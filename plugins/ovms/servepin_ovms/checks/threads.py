"""Checking that the models' threads fit the CPU budget and stay out of each other's way."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from servepin import CpuSet, Finding, FindingCode, Machine, counted

from ..config.config_file import PREPROCESSING_KEYS, Document
from ..config.properties import HINT, MAX_REQUESTS, PINNING, STREAMS, THREADS, count, is_on, renamed
from ..models.servables import COMMAND_LINE, Servable, list_loaded_sets

THREADS_OVERSUBSCRIBED = FindingCode(
    "ovms-threads-oversubscribed",
    "The models' threads add up to more than the cores or the CPU quota. A model without "
    "`INFERENCE_NUM_THREADS` takes every core that it can see: OpenVINO ignores a quota, and OVMS "
    "reads one only from 2026.2, in a container that it recognises. Set the counts, or run "
    "`ovms-gen-config --update --rebalance`.",
)
PINNING_COLLIDES = FindingCode(
    "ovms-pinning-collides",
    "OpenVINO pins each compiled model from the first core on, so several pinned models crowd "
    "the same cores while others idle. Set `ENABLE_CPU_PINNING` to `NO` for each.",
)
COPIES_OF_ONE_MODEL = FindingCode(
    "ovms-copies-of-one-model",
    "Several entries serve the same files with the same settings, usually to handle requests in "
    "parallel. Each is compiled on its own, with its own weights and threads. One entry with "
    "`NUM_STREAMS` runs as many requests at once on one copy of the weights.",
)
STREAMS_IDLE = FindingCode(
    "ovms-streams-idle",
    "`nireq` is the number of requests that the server runs at once. With fewer of them than "
    "`NUM_STREAMS`, the other streams and their cores never work. Remove `nireq`, or raise it.",
)
AUTO_UNPLANNED = FindingCode(
    "ovms-auto-unplanned",
    "Plain `AUTO` accepts only its own keys, so no thread count can be set, and a model that "
    "lands on the CPU takes every core. List the devices, as in `AUTO:GPU,CPU`.",
)


class CpuBudget(NamedTuple):
    """The CPUs of one server process.

    `threads` is how many compute threads fit. A model without a count starts one on each of the
    `visible_cores`, and OpenVINO cuts a count to the `visible_cpus`. `server_default` is the
    count that OVMS itself passes for a CPU model under a quota, where it is known to do so.
    """

    threads: int
    visible_cores: int
    visible_cpus: int
    server_default: int | None = None

    @classmethod
    def on(cls, machine: Machine, cpus: CpuSet, threads: int) -> CpuBudget:
        return cls(threads, len(machine.topology.cores_in(cpus)), len(machine.limits.cpus))

    def is_set_by_server(self, servable: Servable) -> bool:
        return bool(self.server_default) and servable.device == "CPU"


def on_cpu(servables: Sequence[Servable]) -> list[Servable]:
    """The models that keep a CPU pool busy and whose device takes the CPU's keys."""
    return [each for each in servables if "CPU" in each.target.devices and each.copies]


def expected_threads(servable: Servable, budget: CpuBudget) -> int:
    """The most threads that OpenVINO runs for one version of a model on the CPU."""
    default = budget.server_default if budget.is_set_by_server(servable) else None
    asked = count(servable.properties.get(THREADS)) or default or budget.visible_cores
    return min(asked, budget.visible_cpus)


def expected_streams(servable: Servable, budget: CpuBudget) -> int | None:
    """The streams that OpenVINO runs on the CPU, or None where it decides by the model."""
    passed = servable.properties
    if STREAMS not in passed:
        return None if "THROUGHPUT" in str(passed.get(HINT)) else 1
    streams = min(count(passed[STREAMS]), expected_threads(servable, budget))
    return min(streams, count(passed.get(MAX_REQUESTS)) or streams) or None


def describe_threads(servable: Servable, budget: CpuBudget) -> str:
    """For example `up to 8 threads in 2 streams`."""
    text = f"up to {counted(expected_threads(servable, budget), 'thread')}"
    streams = expected_streams(servable, budget) if servable.device == "CPU" else None
    return f"{text} in {counted(streams, 'stream')}" if streams else text


def with_thread_count(plugin_config: Document, threads: int) -> Document:
    """`plugin_config` for a model that runs `threads` threads on cores that it shares."""
    return renamed(plugin_config) | {THREADS: str(threads), PINNING: "NO"}


def advise_plugin_config(servable: Servable, plugin_config: Document) -> str:
    """The fix that gives a model this `plugin_config`, in the place where it is set."""
    text = json.dumps(plugin_config)
    if servable.set_in == COMMAND_LINE:
        return f"Pass --plugin_config {shlex.quote(text)}"
    if servable.is_graph:
        quoted = text.replace("\\", "\\\\").replace("'", "\\'")
        return f"In {servable.set_in}, set plugin_config: '{quoted}'"
    place = f" in {servable.set_in}" if servable.set_in else ""
    return f'In the entry {servable.name!r}{place}, set "plugin_config": {text}'


def check_threads(
    servables: Sequence[Servable], budget: CpuBudget, *, shared: bool = False
) -> Iterator[Finding]:
    """With `shared`, the user expects the models to be busy one at a time."""
    findings: list[Finding] = []
    for models in list_loaded_sets(on_cpu(servables)):
        findings += _check_copies(models, budget)
        findings += () if shared else _check_total(models, budget)
        findings += _check_pinning(models, budget)
    yield from dict.fromkeys(findings)  # a finding on permanent models recurs in each set
    for servable in servables:
        yield from _check_nireq(servable, budget)
        if servable.target.mode == "AUTO" and not servable.target.devices:
            yield AUTO_UNPLANNED.note(
                f"Model {servable.name!r} is on {servable.device}, which takes no CPU settings. "
                "Whether it lands on a GPU is unchecked unless one is known, and on the CPU it "
                "uses every core.",
                "List the devices, as in AUTO:GPU,CPU.",
            )


def _check_total(models: Sequence[Servable], budget: CpuBudget) -> Iterator[Finding]:
    threads = {model: expected_threads(model, budget) * model.copies for model in models}
    if (total := sum(threads.values())) <= budget.threads:
        return
    parts = ", ".join(f"{model.name} {threads[model]}" for model in models[:8])
    message = (
        f"The models run {total} threads ({parts}) on a budget of {counted(budget.threads, 'core')}"
    )
    copies = sum(model.copies for model in models)
    message += ", so they slow each other when busy together." if copies > 1 else "."
    unsized = [model for model in models if not count(model.properties.get(THREADS))]
    if budget.visible_cores > budget.threads and not all(map(budget.is_set_by_server, unsized)):
        message += (
            f" Without {THREADS}, OpenVINO uses all {budget.visible_cores} cores that it sees."
        )
    share = budget.threads // copies
    if not share:
        fix = "Serve fewer models or versions here, or allow more CPUs."
    elif len(models) > 1 and not any(model.set_in for model in models):
        fix = "Run ovms-gen-config with --update --rebalance."
    elif len(models) > 1:
        fix = f'Set "{THREADS}": "{share}" in the plugin_config of each.'
    else:
        given = models[0].config.get("plugin_config", {})
        fix = advise_plugin_config(models[0], with_thread_count(given, share))
    yield THREADS_OVERSUBSCRIBED.warning(message, fix)


def _check_pinning(models: Sequence[Servable], budget: CpuBudget) -> Iterator[Finding]:
    pinned = [m for m in models if is_on(m.properties.get(PINNING, not budget.is_set_by_server(m)))]
    if sum(model.copies for model in pinned) > 1:
        yield PINNING_COLLIDES.warning(
            f"The models and versions of {', '.join(model.name for model in pinned[:8])} all pin "
            "their threads, and OpenVINO pins each to the same first cores.",
            f'Set "{PINNING}": "NO" in the plugin_config of each.',
        )


def _check_nireq(servable: Servable, budget: CpuBudget) -> Iterator[Finding]:
    streams = expected_streams(servable, budget) if servable.device == "CPU" else None
    if streams and 0 < (nireq := servable.config.get("nireq", 0)) < streams:
        yield STREAMS_IDLE.warning(
            f"Model {servable.name!r} has {streams} streams, but nireq lets only {nireq} of them "
            "work at once.",
            f"Set nireq to {streams}, or remove it.",
        )


def _check_copies(models: Sequence[Servable], budget: CpuBudget) -> Iterator[Finding]:
    groups: dict[str, list[Servable]] = {}
    for model in models:
        if model.networks and model.device == "CPU" and not model.is_graph:
            groups.setdefault(_identity(model), []).append(model)
    all_copies = sum(model.copies for model in models)
    for first, *others in filter(lambda group: len(group) > 1, groups.values()):
        threads = max(1, budget.threads * (1 + len(others)) // all_copies)
        streams = min(
            threads, sum(expected_streams(m, budget) or threads for m in (first, *others))
        )
        merged = with_thread_count(first.config.get("plugin_config", {}), threads)
        merged = {key: value for key, value in merged.items() if key != HINT} | {
            STREAMS: str(streams)
        }
        names = ", ".join(repr(model.name) for model in others[:8])
        yield COPIES_OF_ONE_MODEL.warning(
            f"{1 + len(others)} entries serve the same model, each with its own copy of the "
            f"weights and its own threads: {first.name!r}, {names}.",
            f"Unless clients need each name, keep only {first.name!r}, without nireq. "
            + advise_plugin_config(first, merged),
        )


def _identity(servable: Servable) -> str:
    """Equal for two entries that compute the same thing, whatever their thread counts."""
    files = [os.path.realpath(network.path) for network in servable.networks.values()]
    input_keys = ("shape", "batch_size", "disable_input_count_validation", *PREPROCESSING_KEYS)
    shapes = [servable.config.get(key) for key in input_keys]
    counts = (THREADS, STREAMS, PINNING, HINT, MAX_REQUESTS)
    passed = {key: value for key, value in servable.properties.items() if key not in counts}
    return json.dumps([files, shapes, passed], sort_keys=True)
