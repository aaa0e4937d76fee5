"""Whether two answers are the same, allowing for the rounding that a thread count changes."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import numpy.typing as npt

TOLERANCE = 1e-3  # of the largest value in the same list or tensor


def differences(first: object, second: object, path: str = "answer") -> set[str]:
    """The places where two answers differ, such as `answer.scores`.

    Bytes are read as JSON where they are, and as JSON followed by tensors where Triton sent
    them. Other binary data is compared as float32.

    >>> differences(b'{"a": [0.5, 1e-9], "b": 1}', b'{"b": 2, "a": [0.50001, 0.0]}')
    {'answer.b'}
    """
    if isinstance(first, bytes) and isinstance(second, bytes):
        return set() if first == second else _in_bytes(first, second, path)
    if isinstance(first, dict) and isinstance(second, dict):
        pairs = [(first.get(key), second.get(key), f"{path}.{key}") for key in {*first, *second}]
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        if _are_floats([*first, *second]):
            return set() if _close(first, second) else {path}
        pairs = [(one, other, f"{path}[]") for one, other in zip(first, second)]
    elif _are_floats([first, second]):
        return set() if _close(np.array([first]), np.array([second])) else {path}
    else:
        return set() if first == second else {path}
    return {place for pair in pairs for place in differences(*pair)}


def _in_bytes(first: bytes, second: bytes, path: str) -> set[str]:
    (head, rest), (other_head, other_rest) = _split_json(first), _split_json(second)
    found = differences(head, other_head, path)
    if rest != other_rest and not _same_tensor(rest, other_rest):
        found.add(path)
    return found


def _split_json(answer: bytes) -> tuple[object, bytes]:
    """The JSON that an answer starts with, or None, and the bytes after it."""
    text = answer.decode(errors="surrogateescape").lstrip()
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None, answer
    rest = text[end:].encode(errors="surrogateescape")
    if not rest.strip():
        return value, b""
    return (value, rest) if isinstance(value, dict) else (None, answer)


def _same_tensor(first: bytes, second: bytes) -> bool:
    is_text = first.decode(errors="ignore").encode() == first and b"\0" not in first
    if is_text or len(first) != len(second) or len(first) % 4:
        return False
    return _close(np.frombuffer(first, np.float32), np.frombuffer(second, np.float32))


def _are_floats(values: list[Any]) -> bool:
    """JSON may write a whole float as an integer. Integers alone must be equal."""
    kinds = set(map(type, values))
    return float in kinds and kinds <= {float, int}


def _close(first: npt.ArrayLike, second: npt.ArrayLike) -> bool:
    with np.errstate(all="ignore"):
        one, other = np.asarray(first, np.float64), np.asarray(second, np.float64)
        scale = np.abs(one[np.isfinite(one)]).max(initial=0.0)
        return bool(np.allclose(one, other, rtol=0, atol=TOLERANCE * scale, equal_nan=True))
