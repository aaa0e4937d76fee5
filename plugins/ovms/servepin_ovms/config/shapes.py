"""The `shape` and `batch_size` settings, and the sizes assumed where a shape stays open."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

DYNAMIC = -1
MAX_RANK = 32
ASSUMED_LENGTH = 128
ASSUMED_IMAGE_SIDE = 224
Range = tuple[int, int]  # the least and the greatest size, or DYNAMIC twice


def parse_size(text: str) -> Range:
    """Parse one dimension: `4`, `1:8` or `-1`. Raises ValueError."""
    found = re.fullmatch(r"(-1|[0-9]{1,12})|([0-9]{1,12}):([0-9]{1,12})", text.replace(" ", ""))
    if not found or (found[2] and int(found[2]) >= int(found[3])):
        raise ValueError(text)
    return int(found[1] or found[2]), int(found[1] or found[3])


def parse_shape(text: str) -> list[Range]:
    """Parse a shape as a config spells it. Raises ValueError.

    >>> parse_shape("(1, 1:10,-1)")
    [(1, 1), (1, 10), (-1, -1)]
    """
    text = text.replace(" ", "")
    if not (text.startswith("(") and text.endswith(")")) or text.count(",") >= MAX_RANK:
        raise ValueError(text)
    return [parse_size(size) for size in text[1:-1].split(",")]


def shape_syntax_errors(config: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each `shape` or `batch_size` of an entry that cannot be parsed, as its key and its text."""
    shape = config.get("shape", {})
    given = [("shape", text) for text in (shape.values() if isinstance(shape, dict) else [shape])]
    errors = []
    for key, text in [*given, ("batch_size", str(config.get("batch_size", "")))]:
        try:
            if text not in ("auto", ""):
                parse_shape(text) if key == "shape" else parse_size(text)
        except ValueError:
            errors.append((key, text))
    return errors


def served_shape(
    names: Sequence[str], stored: Sequence[int], config: Mapping[str, Any]
) -> list[Range]:
    """An input's shape once the entry's settings apply. `shape` wins over `batch_size`."""
    shape, batch = config.get("shape"), str(config.get("batch_size") or "auto")
    if isinstance(shape, dict):
        shape = next((shape[name] for name in names if name in shape), "auto")
    if shape and shape != "auto":
        return parse_shape(shape)
    ranges = [(size, size) for size in stored]
    if not shape and batch != "auto" and ranges:
        ranges[0] = parse_size(batch)
    return ranges


def assumed_shape(shape: Sequence[int], stride: int = 1) -> list[int]:
    """`shape` with its open dimensions filled in for one sample.

    The sample is a sequence, or an image that the layers so far have shrunk by `stride`.

    >>> assumed_shape([-1, -1, 384]), assumed_shape([-1, 64, -1, -1], stride=4)
    ([1, 128, 384], [1, 64, 56, 56])
    """
    image = len(shape) == 4 and (stride > 1 or 3 in (shape[1], shape[3]))
    length = max(1, ASSUMED_IMAGE_SIDE // stride) if image else ASSUMED_LENGTH
    return [size if size != DYNAMIC else length if axis else 1 for axis, size in enumerate(shape)]
