"""VLLM_CPU_OMP_THREADS_BIND: groups of CPUs joined by `|`, one for each rank."""

from __future__ import annotations

from collections.abc import Iterable

from servepin import CpuSet, ServepinError

BIND = "VLLM_CPU_OMP_THREADS_BIND"
MAX_RANKS = 1024


def parse_groups(text: str) -> tuple[CpuSet, ...]:
    """The groups as vLLM reads them. It accepts more than the kernel's list format does.

    Raises ValueError where vLLM does, and ServepinError past our limits.

    >>> format_groups(parse_groups("5,2-4,2|3-1"))
    '2-5|'
    """
    if text.count("|") >= MAX_RANKS:
        raise ServepinError(f"{BIND} has over {MAX_RANKS} groups.", "Give one for each rank.")
    return tuple(
        CpuSet.union(map(_parse_range, group.split(","))) if group else CpuSet()
        for group in text.split("|")
    )


def _parse_range(text: str) -> CpuSet:
    low, high = map(int, text.split("-") if "-" in text else (text, text))
    try:
        return CpuSet.parse(f"{low}-{high}") if low <= high else CpuSet()
    except ServepinError as error:
        raise ServepinError(f"{BIND}: {error.cause}", error.fix) from None


def format_groups(groups: Iterable[CpuSet]) -> str:
    return "|".join(map(str, groups))
