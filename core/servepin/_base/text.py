"""Reading the text files that people hand us, and turning such text back into bytes."""

from __future__ import annotations

import json
import os

from .findings import ServepinError


def read_text(
    path: str | os.PathLike[str], *, limit: int = 16 << 20, keep_line_ends: bool = False
) -> str:
    """The file's text, without a byte order mark and with `\\n` for every kind of line end.

    A byte that is not UTF-8 is kept as a surrogate, which `encode_text` turns back into that
    byte. Raises ServepinError, naming the file, when it is unreadable or over `limit` bytes.
    """
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:  # ValueError: a path that no file can have
        reason = getattr(error, "strerror", error)
        fix = "Check the path and its permissions."
        raise ServepinError(f"Cannot read {name}: {reason}.", fix) from None
    return decode_text(data, name, limit=limit, keep_line_ends=keep_line_ends)


def decode_text(data: bytes, name: str, *, limit: int, keep_line_ends: bool = False) -> str:
    """As `read_text`, for the first `limit` + 1 bytes of something that is not a file."""
    if len(data) > limit:
        raise ServepinError(
            f"{name} is larger than the limit of {limit:,} bytes.",
            "Check that this is the right file.",
        )
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise ServepinError(
            f"{name} is not text: it starts like {error.encoding}, but is broken at byte "
            f"{error.start}.",
            "Check that this is the right file, and save it as UTF-8.",
        ) from None
    return text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n")


def encode_text(text: str) -> bytes:
    """UTF-8, in which each stray byte that `read_text` met is the same byte again."""
    return text.encode("utf-8", "surrogateescape")
