"""Choose tensor- and pipeline-parallel sizes that a model allows."""

from __future__ import annotations

from .model import Model
from .ranks import Ranks

ALL_REDUCE_SIZES = (1, 2, 3, 4, 8)  # what the CPU backend's shared-memory all-reduce handles
_LIKELY_SIZES = (1, 2, 4, 8)  # for a model whose heads are unknown


def possible_tp(model: Model) -> list[int]:
    """The tensor-parallel sizes that nothing known of the model rules out."""
    return [
        tp
        for tp in (ALL_REDUCE_SIZES if model.heads else _LIKELY_SIZES)
        if not (
            model.indivisible_heads(tp)
            or model.indivisible_width(tp)
            or model.indivisible_groups(tp)
        )
    ]


def resized(ranks: Ranks, count: int, model: Model, *, keep_pp: bool = False) -> Ranks | None:
    """Possible sizes that start `count` ranks here, with as much tensor parallelism as can be."""
    replicas = ranks.dp if ranks.hosts > 1 else ranks.replicas
    per_replica, left_over = divmod(count * ranks.hosts, ranks.pcp * replicas)
    most_stages = 1 if model.allows_pipeline is False else model.layers or per_replica
    for tp in reversed(possible_tp(model)):
        sized = ranks._replace(tp=tp, pp=ranks.pp if keep_pp else per_replica // tp)
        if not left_over and sized.local == count and 0 < sized.pp <= most_stages:
            return sized
    return None


def doubt_about(sized: Ranks, before: Ranks, model: Model) -> str | None:
    """Why we cannot be sure that a model which runs with `before` also runs with `sized`."""
    if sized == before:
        return None
    if not model.split_doubt and sized.pp != before.pp and not model.allows_pipeline:
        return "servepin does not know whether the model allows pipeline parallelism"
    return model.split_doubt


def flags_for(ranks: Ranks, count: int, model: Model) -> list[str]:
    """The flags to suggest for `count` ranks. There are none if the model rules that out."""
    sized = resized(ranks, count, model, keep_pp=True) or resized(ranks, count, model)
    return sized.flags_since(ranks) if sized else []
