"""Turning the planner's shares into threads, streams, `nireq` and pinning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from servepin import Finding, FindingCode, Options, Request, counted, plan

from ..checks.threads import advise_plugin_config, on_cpu, with_thread_count
from ..config.config_file import Document
from ..config.properties import HINT, LEGACY, PINNING, STREAMS, THREADS, count
from ..models.servables import Servable
from .entries import Entries
from .servers import ServerPlan, machine_of

WEIGHT_UNUSED = FindingCode(
    "ovms-weight-unused",
    "An update keeps existing thread counts, since a change makes the server recompile the model. "
    "Add `--rebalance` to apply a new weight.",
)
GRAPH_THREADS = FindingCode(
    "ovms-graph-threads",
    "A graph on the CPU was given a share of the cores, but only its own file can set that. Until "
    "it does, the graph takes every core. Copy the `plugin_config` line of the fix.",
)


def assign_threads(
    servables: Sequence[Servable],
    server: ServerPlan,
    entries: Entries,
    *,
    share: bool,
    rebalance: bool,
) -> list[Finding]:
    """Write the counts into the entries. Some keep theirs, and the others divide what is left.

    With `share`, each gets the whole budget instead. With `rebalance`, only a count that the
    user's flags or another file set is kept.
    """
    chosen = {model: entries.chosen.get(model.name, {}) for model in on_cpu(servables)}
    kept = {model: n for model in chosen if (n := _kept_threads(model, chosen[model], rebalance))}
    weights = {model: chosen[model].get("weight", 1.0) for model in chosen if model not in kept}
    left = server.threads - sum(threads * model.copies for model, threads in kept.items())
    shares = dict.fromkeys(weights, server.threads) if share else _divide(left, weights)
    pin = server.pinned and sum(servable.copies for servable in servables) == 1
    findings = []
    for model, threads in (kept | shares).items():
        if model.set_in:
            if model in shares and (len(chosen) > 1 or not server.pinned):
                findings.append(_graph_advice(model, threads))
        elif rebalance or chosen[model] or (model in shares and model.name in entries.ours):
            _write_counts(model, threads, chosen[model], pin=pin, rebalance=rebalance)
        if model in kept and "weight" in chosen[model]:
            message = (
                f"Model {model.name!r} keeps its {counted(threads, 'thread')}, whatever its weight."
            )
            findings.append(WEIGHT_UNUSED.warning(message, "Add --rebalance."))
    return findings


def _kept_threads(model: Servable, chosen: Document, rebalance: bool) -> int:
    by_hand = model.set_in or THREADS in chosen.get("plugin_config", {})
    return count(model.properties.get(THREADS)) if by_hand or not rebalance else 0


def _divide(budget: int, weights: Mapping[Servable, float]) -> dict[Servable, int]:
    """Threads for each served version. A model's versions have one setting, so the least counts."""
    machine = machine_of(max(1, budget))
    owners = [servable for servable in weights for _ in range(servable.copies)]
    requests = [Request(s.name, machine.limits, Options(weight=weights[s])) for s in owners]
    threads: dict[Servable, int] = {}
    for owner, placement in zip(owners, plan(machine.topology, requests).placements):
        threads[owner] = min(placement.threads, threads.get(owner, placement.threads))
    return threads


def _write_counts(
    model: Servable, threads: int, chosen: Document, *, pin: bool, rebalance: bool
) -> None:
    """Write one entry: one stream for latency, or a stream for each thread for throughput.

    What the entry already says wins, until `--rebalance` or a new hint replaces it.
    """
    config, old = model.config, model.properties
    planned = {THREADS: str(threads), PINNING: "YES" if pin else "NO"}
    passed = dict(old)
    # An nireq that equals the streams follows them. Any other is the user's limit on the requests
    # that run at once, and streams beyond it would never work.
    nireq = config.get("nireq", 0)
    own_nireq = nireq if nireq != count(old.get(STREAMS)) else 0
    if model.target.devices == ("CPU",):  # otherwise the streams would be the card's too
        several = "hint" not in chosen and count(old.get(STREAMS)) > 1
        streams = threads if several or "THROUGHPUT" in str(old.get(HINT)) else 1
        planned[STREAMS] = str(min(streams, own_nireq or streams))
    if "hint" in chosen and model.device == "CPU":
        del passed[HINT]  # OVMS advises against a hint beside NUM_STREAMS
    for key, value in planned.items():
        stale = rebalance or (key == STREAMS and "hint" in chosen)
        if key not in passed or stale or (key == THREADS and not count(passed[key])):
            passed[key] = value
    passed.update({k: v for k, v in chosen.get("plugin_config", {}).items() if k not in LEGACY})
    config.update(target_device=model.device, plugin_config=passed)
    if STREAMS in planned and not own_nireq:
        config["nireq"] = count(passed[STREAMS])


def _graph_advice(servable: Servable, threads: int) -> Finding:
    passed = with_thread_count(servable.config.get("plugin_config", {}), threads)
    return GRAPH_THREADS.note(
        f"The share of {servable.name!r} is {counted(threads, 'thread')}, but config.json cannot "
        "set a graph's threads.",
        advise_plugin_config(servable, passed),
    )
