"""Amounts of memory, as people write them."""

from __future__ import annotations

import re

from ..findings import ServepinError

_SIZE = re.compile(r"(\d{1,24})(?:\.(\d{1,24}))?\s*(?:([kmgtp])(i)?)?(b)?", re.ASCII | re.I)


def parse_size(text: str) -> int:
    """The bytes in a size. `Gi`, `GiB` and a bare `G` are powers of 1024, and `GB` of 1000.

    >>> parse_size("16GiB"), parse_size("1.5 GB"), parse_size("4096")
    (17179869184, 1500000000, 4096)
    """
    match = _SIZE.fullmatch(text.strip())
    if match is None or (match[2] and not match[3]):
        raise ServepinError(
            f"{text[:40]!r} is not a size.",
            "Give whole bytes, or a number with a unit, such as 16GiB or 512MB.",
        )
    whole, decimals, prefix, binary, byte = match.groups("")
    base = 1000 if byte and not binary else 1024
    unit: int = base ** ("kmgtp".index(prefix.lower()) + 1) if prefix else 1
    scale: int = 10 ** len(decimals)
    return int(whole + decimals) * unit // scale


def format_bytes(size: float) -> str:
    """A size for people to read, such as `1.5 GiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
