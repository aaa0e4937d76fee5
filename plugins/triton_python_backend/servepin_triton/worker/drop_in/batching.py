"""Joining the requests of a dynamic batch, and splitting the answer."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from .formats import Inputs, Run


def run_together(run: Run, requests: Sequence[Inputs]) -> list[Sequence[Any] | Exception]:
    """Each request's outputs, or its own error. Requests of equal shapes run as one."""
    if len(requests) == 1:
        return [_alone(run, requests[0])]
    alike: dict[object, list[int]] = {}
    for index, inputs in enumerate(requests):
        shapes = frozenset((name, array.shape[1:]) for name, array in inputs.items())
        alike.setdefault(shapes, []).append(index)
    results: dict[int, Sequence[Any] | Exception] = {}
    for indices in alike.values():
        if len(indices) > 1:
            with contextlib.suppress(Exception):  # running each alone shows whose fault it is
                results.update(zip(indices, _joined(run, [requests[i] for i in indices])))
    return [results.get(index) or _alone(run, inputs) for index, inputs in enumerate(requests)]


def _alone(run: Run, inputs: Inputs) -> Sequence[Any] | Exception:
    try:
        return run(inputs)
    except Exception as error:
        return error


def _joined(run: Run, requests: Sequence[Inputs]) -> list[Sequence[Any]]:
    import numpy

    names = list(requests[0])
    outputs = run({name: numpy.concatenate([r[name] for r in requests]) for name in names})
    ends = list(itertools.accumulate(len(inputs[names[0]]) for inputs in requests))
    if any(len(output) != ends[-1] for output in outputs):
        raise ValueError("an output does not have a row for each row of the inputs")
    return [[output[start:end] for output in outputs] for start, end in zip([0, *ends], ends)]
