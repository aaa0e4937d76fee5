"""Finding flags among a program's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Flag(NamedTuple):
    """One occurrence of a flag, which takes up `arguments[start:stop]`.

    `name` is the full name, however it was abbreviated. `value` is None where none follows.
    """

    name: str
    value: str | None
    start: int
    stop: int


def find_flags(arguments: Sequence[str], *names: str) -> list[Flag]:
    """Each occurrence of these flags before any `--`, in order.

    It reads `--name value`, `--name=value` and, for one letter and a number, `-t4`. The next word
    is the value unless it looks like a flag. Brackets mark the part of a name that may be cut
    short, for programs that accept abbreviations.

    >>> [(f.name, f.value) for f in find_flags(["--thr", "-1", "-t4"], "--thr[eads]", "-t")]
    [('--threads', '-1'), ('-t', '4')]
    """
    found, end = [], end_of_flags(arguments)
    for start, word in enumerate(arguments[:end]):
        spelling, joined, value = word.partition("=")
        if word[:2] in names and word[2:3].isdigit():
            found.append(Flag(word[:2], word[2:], start, start + 1))
        elif name := next((full_name(each) for each in names if _spells(spelling, each)), None):
            if joined:
                found.append(Flag(name, value, start, start + 1))
            elif start + 1 < end and not _looks_like_flag(arguments[start + 1]):
                found.append(Flag(name, arguments[start + 1], start, start + 2))
            else:
                found.append(Flag(name, None, start, start + 1))
    return found


def end_of_flags(arguments: Sequence[str]) -> int:
    """The index of the `--` that ends the flags, or else the number of arguments."""
    return arguments.index("--") if "--" in arguments else len(arguments)


def full_name(name: str) -> str:
    return name.replace("[", "").replace("]", "")


def _spells(word: str, name: str) -> bool:
    return word.startswith(name.partition("[")[0]) and full_name(name).startswith(word)


def _looks_like_flag(word: str) -> bool:
    """A lone dash and a negative number are values."""
    return word.startswith("-") and word != "-" and not word[1].isdigit()
