"""A change to a vLLM command, which a fix can spell out and `run` can apply."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Change(NamedTuple):
    """Flags to add and variables to set.

    >>> print(Change(["-tp", "2"], {"A": "0|1", "B": "4"}))
    pass `-tp 2` and set A='0|1' B=4
    """

    flags: Sequence[str] = ()
    env: Mapping[str, str] = {}

    def then(self, other: Change) -> Change:
        return Change([*self.flags, *other.flags], {**self.env, **other.env})

    def __bool__(self) -> bool:
        return bool(self.flags or self.env)

    def __str__(self) -> str:
        steps = [f"pass `{shlex.join(self.flags)}`"] if self.flags else []
        if self.env:
            steps.append("set " + " ".join(f"{k}={shlex.quote(v)}" for k, v in self.env.items()))
        return " and ".join(steps)


def either(*ways: object) -> str:
    """A fix that offers these ways, the best first. Empty and repeated ones are left out."""
    text = ", or ".join(dict.fromkeys(str(way) for way in ways if way))
    return f"{text[:1].upper()}{text[1:]}."
