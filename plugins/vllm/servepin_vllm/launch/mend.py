"""Fill in what the user left out: parallel sizes, CPU groups, memory nodes and the KV cache.

A launch that would have worked must still work. So a setting that the model might not allow is
only suggested, in a finding.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace

from servepin import CpuSet, Finding, FindingCode, Placement, counted
from servepin.hooks import Claim, Launch, Mend

from ..config.binding import BIND
from ..config.change import Change, either
from ..config.group_count import MISSING_GROUPS, looks_mistyped
from ..config.model import Model
from ..config.parallel_sizes import doubt_about, resized
from .advice import completed
from .cache import cache_change, fitting_cache
from .check import check
from .checks.conflicts import against_neighbours, against_options
from .checks.cpus import IDLE_NODES
from .checks.memory import CACHE_SET_TWICE
from .checks.model import TP_HEADS
from .checks.ranks import BINDING_IGNORED
from .derive import (
    CLAIM,
    Layout,
    binding_change,
    derive,
    memory_nodes,
    memory_nodes_change,
    sized_for,
)
from .memory import overflows, sequence_cache
from .settings import CACHE, MEMORY_NODES, Settings, changed, read_settings

DERIVED = FindingCode(
    "vllm-derived",
    "`servepin run` filled in settings that you left out. Set any of them yourself to keep it. "
    "`--dry-run` prints them as a line to paste.",
)
RANKS_NOT_ADDED = FindingCode(
    "vllm-ranks-not-added",
    "More ranks would put more cores to work, but `servepin run` is not sure that the model can "
    "be split that way, and a wrong size would stop vLLM. It adds sizes only for a model that is "
    "on this machine already, and whose architecture and quantization it knows. Pass the sizes "
    "yourself to try them.",
)
_CONTRADICTIONS = {
    each.code for each in (MISSING_GROUPS, BINDING_IGNORED, TP_HEADS, CACHE_SET_TWICE)
}


def mend(original: Launch) -> Mend | None:
    launch = _respelt(original)
    settings = read_settings(launch)
    if settings is None or settings.faults or settings.device.guessed:
        return None
    if clashes := list(against_options(settings, launch)):
        return Mend(original.command, findings=clashes, refuse=True)
    claim, notes, mended = None, [], launch
    layout = _layout(settings, launch)
    if layout and _adds_overflow(settings, launch, layout):
        same_ranks = settings._replace(flags={**settings.flags, "tp": settings.ranks.tp})
        layout = _layout(same_ranks, launch)
    if layout:
        change = _change_for(settings, launch, layout)
        mended = changed(launch, change)
        # The user's own groups do not say where the front end may run.
        claim = Claim(CLAIM, layout.claimed, confine=settings.groups is None)
        notes = [*_summary(layout, launch, change), *layout.findings]
    left = check(mended).findings
    if _fixed_surplus(settings) or any(finding.code in _CONTRADICTIONS for finding in left):
        return Mend.between(original, launch, refuse=True)
    # The core checks again within the claim, from where it cannot see the other nodes.
    notes += [finding for finding in left if finding.code == IDLE_NODES.code]
    notes += _ranks_not_added(settings, launch, layout)
    made = Mend.between(original, mended, claim=claim, findings=notes)
    # The user's own values are repeated, so that a line from --dry-run is whole when pasted.
    own = {name: mended.env[name] for name in (BIND, MEMORY_NODES, CACHE) if name in mended.env}
    return replace(made, env={**own, **made.env})


def _respelt(launch: Launch) -> Launch:
    """What the user plainly meant by `--config=FILE`, and by a blank binding."""
    words = [
        part
        for word in launch.arguments
        for part in (word.split("=", 1) if word.startswith("--config=") else [word])
    ]
    launch = launch.with_arguments(words)
    return launch.with_env({BIND: "auto"}) if launch.env.get(BIND) == "" else launch


def _fixed_surplus(settings: Settings) -> bool:
    """Whether there are more groups than the user's own sizes allow, whatever the model."""
    groups, ranks = settings.groups or (), settings.ranks
    if not any(groups[ranks.local :]):
        return False
    if "tp" in settings.flags or ranks.spans_hosts:
        return True
    return resized(ranks, len(groups), Model(), keep_pp="pp" in settings.flags) is None


def _layout(settings: Settings, launch: Launch) -> Layout | None:
    """The derived layout, or the one that the user's own groups describe."""
    groups = settings.groups
    if settings.placed_elsewhere:
        return None
    if groups is None:
        return derive(settings, launch)
    ranks, used = sized_for(settings, len(groups)), CpuSet.union(groups)
    cpus = used & launch.machine.limits.cpus
    mistyped = ranks != settings.ranks and looks_mistyped(groups, launch.machine.topology)
    if ranks is None or mistyped or not cpus or not all(groups):
        return None
    nodes, home = CpuSet(memory_nodes(launch, groups)), launch.machine.topology.nodes_of(cpus)
    claimed = Placement(cpus, nodes, len(cpus), pinned=True, home=home)
    return Layout(ranks, groups, claimed, findings=list(against_neighbours(used, launch)))


def _adds_overflow(settings: Settings, launch: Launch, layout: Layout) -> bool:
    """Whether the ranks that the layout adds would not fit in memory, with their caches."""
    if layout.ranks == settings.ranks:
        return False
    after = read_settings(changed(launch, _change_for(settings, launch, layout)))
    return after is not None and overflows(after, launch.machine)


def _change_for(settings: Settings, launch: Launch, layout: Layout) -> Change:
    """All that must be added to the launch for this layout."""
    change = binding_change(settings, layout)
    if settings.groups is not None:
        change = Change(change.flags)  # the user's groups keep their spelling
    if settings.memory_nodes is None:
        groups = layout.groups or [layout.claimed.cpus] * layout.ranks.local
        change = change.then(memory_nodes_change(launch, groups))
    return change.then(_cache_change(changed(launch, change), layout))


def _cache_change(launch: Launch, layout: Layout) -> Change:
    """A cache size, unless the user gave one or we cannot be sure that vLLM starts with it."""
    settings = read_settings(launch)
    if settings is None or settings.cache is not None or "cache" in settings.flags:
        return Change()
    if "utilization" in settings.flags or not settings.model.weights:
        return Change()
    # Unbound ranks find their node by the mask that they start with.
    mask = None if layout.groups else layout.claimed.cpus
    size = fitting_cache(settings._replace(start_mask=mask), launch, layout.claimed)
    return cache_change(size if size >= sequence_cache(settings) else 0)


def _summary(layout: Layout, launch: Launch, change: Change) -> list[Finding]:
    new = {name: text for name, text in change.env.items() if launch.env.get(name) != text}
    words = [*(f"{name}={shlex.quote(text)}" for name, text in new.items()), *change.flags]
    if not words:
        return []
    threads = min(map(len, layout.groups), default=layout.threads)
    message = (
        f"{counted(layout.ranks.local, 'rank')} ({layout.ranks}) of {counted(threads, 'thread')}. "
        f"Filled in: {' '.join(words)}"
    )
    return [DERIVED.note(message, "Nothing. What you set yourself is kept.")]


def _ranks_not_added(
    settings: Settings, launch: Launch, layout: Layout | None
) -> Iterator[Finding]:
    if settings.groups is not None:
        wanted = sized_for(settings, len(settings.groups), only_if_sure=False)
    else:
        wanted = layout and derive(settings, launch, only_if_sure=False).ranks
    if wanted is None or (layout and layout.ranks.local >= wanted.local):
        return
    if doubt := doubt_about(wanted, settings.ranks, settings.model):
        change = Change(wanted.flags_since(settings.ranks))
        yield RANKS_NOT_ADDED.note(
            f"{wanted.local} ranks would use more cores, but none is added: {doubt}.",
            either(f"{completed(change, launch)} if the model allows it"),
        )
