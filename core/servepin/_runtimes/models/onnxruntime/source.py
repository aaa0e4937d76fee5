"""The bytes or files that a session was loaded from, and what can be told from them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator

from ...rebuilding.files import FileStamps

# How protobuf writes the entry that names a tensor's external data file, up to the name's length.
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
# Operators that keep a generator in the session, and Dropout's attribute in .onnx and .ort files.
# One without a seed counts too: each session seeds it with the same number of the process.
_RANDOM = (b"RandomNormal", b"RandomUniform", b"Multinomial", b"Bernoulli")
_SEED = (b"\n\x04seed", b"\x04\0\0\0seed")
# Files are read before any memory has been granted, so in pieces that are too small to matter.
BLOCK_BYTES = 120_000
_OVERLAP_BYTES = 4200  # more than the longest path


def external_files(model: bytes) -> list[str]:
    """The names of the files that hold the weights of a serialised model, or of a part of one."""
    names = set()
    for match in _LOCATION.finditer(model):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        if match.end() + length <= len(model):
            names.add(os.fsdecode(model[match.end() : match.end() + length]))
    return sorted(names)


class ModelSource:
    """A model's file or bytes. Raises OSError if the file cannot be read.

    `files` and `size` include external weights. `is_onnx` is false for the reduced .ort format.
    """

    def __init__(self, path: str | None, content: bytes | None) -> None:
        self.path, self.content = path and os.path.abspath(path), content or b""
        names = sorted({name for block in self._blocks() for name in external_files(block)})
        folder = os.path.dirname(self.path) if self.path else ""
        weights = [os.path.join(folder, name) for name in names]
        self.files = FileStamps([self.path, *weights] if self.path else weights)
        self.size = len(self.content) + self.files.size
        self.is_onnx = next(self._blocks(), b"")[4:8] != b"ORTM"

    def _blocks(self) -> Iterator[bytes]:
        """The model in overlapping pieces. A mapping would kill us if the file were cut short."""
        if not self.path:
            yield self.content
        elif os.path.isfile(self.path):  # a pipe can be read only once
            with open(self.path, "rb") as file:
                while len(block := file.read(BLOCK_BYTES)) == BLOCK_BYTES:
                    yield block
                    file.seek(-_OVERLAP_BYTES, os.SEEK_CUR)
                yield block
        else:
            raise OSError(f"{self.path} is not a file")

    @functools.cached_property
    def draws_random_numbers(self) -> bool:
        """Whether it may. A tensor that is merely named after such an operator counts too."""
        return any(word in block for block in self._blocks() for word in (*_RANDOM, *_SEED))
