"""The clock for rules that span seconds, such as "idle for five seconds". Tests can advance it."""

from __future__ import annotations

import time

_skipped = 0.0


def now() -> float:
    """Seconds since some fixed moment."""
    return time.monotonic() + _skipped


def advance(seconds: float) -> None:
    """Act as if that much time had passed."""
    global _skipped
    _skipped += seconds
