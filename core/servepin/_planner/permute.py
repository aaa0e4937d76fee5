"""Permute equal cache groups and equivalent workers so that few workers move."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from .._base.cpuset import CpuSet

Units = list[int]


def permute_to_fit(
    allocations: Sequence[Units],
    had: Sequence[CpuSet],
    equivalents: Sequence[Sequence[int]],
    groups: Mapping[int, Units],
) -> list[Units]:
    """A layout as good as `allocations` that overlaps more with what the workers `had`.

    An allocation's shape is how many units it has in each group. Groups of equal size may be
    swapped, and so may the shapes of the workers in each list of `equivalents`.
    """
    group_of = {unit: group for group, units in groups.items() for unit in units}
    shapes = [Counter(group_of[unit] for unit in allocation) for allocation in allocations]
    present = [Counter(group_of[unit] for unit in units) for units in had]
    mapped = _map_groups(shapes, present, groups)
    shapes = [Counter({mapped[group]: n for group, n in shape.items()}) for shape in shapes]
    shapes = _match_shapes(shapes, present, equivalents)
    free = {group: list(units) for group, units in groups.items()}
    assigned: list[Units] = [[] for _ in allocations]
    for own_only in (True, False):
        for allocation, shape, own in zip(assigned, shapes, had):
            for group in shape:
                units = [unit for unit in free[group] if unit in own or not own_only]
                taken = units[: shape[group]]
                allocation += taken
                shape[group] -= len(taken)
                free[group] = [unit for unit in free[group] if unit not in taken]
    return assigned


def _map_groups(
    shapes: Sequence[Counter[int]], present: Sequence[Counter[int]], groups: Mapping[int, Units]
) -> dict[int, int]:
    """Map each group of the layout to one of equal size that is about as crowded now."""

    def ranked(allocations: Sequence[Counter[int]]) -> list[int]:
        crowd = dict.fromkeys(groups, 0.0)
        for allocation in allocations:
            for group in allocation:
                crowd[group] += 1 / len(allocation)
        return sorted(groups, key=lambda group: (len(groups[group]), -crowd[group]))

    return dict(zip(ranked(shapes), ranked(present)))


def _match_shapes(
    shapes: Sequence[Counter[int]],
    present: Sequence[Counter[int]],
    equivalents: Sequence[Sequence[int]],
) -> list[Counter[int]]:
    """Give each worker the shape most like its present one, those in fewest groups first."""
    chosen = list(shapes)
    for alike in equivalents:
        left = [shapes[index] for index in alike]
        unmatched = []
        for index in sorted(alike, key=lambda index: len(present[index])):
            overlaps = [
                (sum(min(n, shape[group]) for group, n in present[index].items()), -len(shape))
                for shape in left
            ]
            if max(overlaps)[0]:
                chosen[index] = left.pop(overlaps.index(max(overlaps)))
            else:
                unmatched.append(index)
        for index, shape in zip(unmatched, left):
            chosen[index] = shape
    return chosen
