"""Reading the bodies of requests from a file, a folder of files, or JSON lines."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..._base.findings import ServepinError
from ...files import encode_text, read_text

MAX_BYTES = 256 << 20
MAX_REQUESTS = 100_000
_JSON = "application/json"
_JSON_LINES = (".jsonl", ".ndjson")


class Body(NamedTuple):
    """`source` names the file, and the line where there are several."""

    source: str
    data: bytes
    content_type: str


def read_bodies(path: Path) -> list[Body]:
    """A folder gives its files in the order of their names, without hidden ones."""
    bodies, size = [], 0
    try:
        for file in request_files(path):
            for body in _bodies_in(file):
                bodies.append(body)
                size += len(body.data)
                if size > MAX_BYTES or len(bodies) > MAX_REQUESTS:
                    raise ServepinError(
                        f"{path} is over {MAX_BYTES >> 20} MiB or {MAX_REQUESTS:,} requests.",
                        "Give a sample of them.",
                    )
    except OSError as error:
        raise ServepinError(
            f"Cannot read {error.filename or path}: {error.strerror}.", "Check the path of --data."
        ) from None
    if not size:
        raise ServepinError(
            f"{path} holds no request.", "Put a body in it, or leave --data out to send none."
        )
    return bodies


def request_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and file.name[0] != ".")


def _bodies_in(file: Path) -> Iterator[Body]:
    """JSON is sent as UTF-8 however it was saved. Any other file is sent byte for byte."""
    suffix = file.suffix.lower()
    if suffix in _JSON_LINES:
        for number, line in enumerate(read_text(file, limit=MAX_BYTES).split("\n"), 1):
            if line.strip():
                yield Body(f"line {number} of {file}", encode_text(line.strip()), _JSON)
    elif suffix == ".json":
        yield Body(str(file), encode_text(read_text(file, limit=MAX_BYTES)), _JSON)
    else:
        kind, compression = mimetypes.guess_type(f"request{suffix}")
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        yield Body(str(file), data, (not compression and kind) or "application/octet-stream")
