"""Assign all units to equal workers so that few of them span groups of unequal size.

The groups (L3 caches, usually) are partitioned into sets, and each worker stays within one set.
The more sets there are, the fewer workers span a group boundary: each further set saves one.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .shares import divide

Units = list[int]
_MAX_GROUPS_IN_SET = 4  # trying more costs much and seldom gains


def consecutive_slices(units: Units, sizes: Sequence[int]) -> list[Units]:
    """Cut `units` into consecutive slices of these sizes."""
    rest = iter(units)
    return [list(itertools.islice(rest, size)) for size in sizes]


def assign_by_group_sets(groups: Sequence[Units], workers: int, least: int) -> list[Units]:
    """An allocation of at least `least` units for each worker, using every unit.

    >>> assign_by_group_sets([[0, 1], [2, 3, 4, 5], [6, 7]], 3, 2)
    [[0, 1], [2, 3, 4, 5], [6, 7]]
    """
    group_sets = _partition(list(groups), workers, least)
    sizes = [len(group_set) for group_set in group_sets]
    allocations: list[Units] = []
    for group_set, count in zip(
        group_sets, divide(workers, sizes, [size // least for size in sizes])
    ):
        even, extra = divmod(len(group_set), count)
        allocations += consecutive_slices(
            group_set, [even + (index < extra) for index in range(count)]
        )
    return sorted(allocations)


def _partition(groups: list[Units], workers: int, least: int) -> list[Units]:
    """Partition the groups into sets, trying sets of one group first, then of two, and so on.

    A set wastes the units that do not make a whole share. It is taken only while enough units
    remain for every worker.
    """
    left = sum(map(len, groups))
    slack, group_sets = left - workers * least, list[Units]()
    for width in range(1, _MAX_GROUPS_IN_SET + 1):
        while len(group_sets) < workers - 1:
            # Groups of one size are interchangeable.
            by_size = itertools.groupby(sorted(groups, key=len), len)
            distinct = [group for _, same in by_size for group in itertools.islice(same, width)]
            choices = [
                (size % least, size, chosen)
                for chosen in itertools.combinations(distinct[: 4 * _MAX_GROUPS_IN_SET], width)
                if least <= (size := sum(map(len, chosen))) <= left - least
                and size % least <= slack
            ]
            if not choices:
                break
            waste, size, chosen = min(choices)
            slack, left = slack - waste, left - size
            group_sets.append([unit for group in chosen for unit in group])
            groups = [group for group in groups if group not in chosen]
    return [*group_sets, [unit for group in groups for unit in group]]
