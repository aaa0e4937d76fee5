"""Reading users' files, and writing files so that nothing is lost. Needs no CLI library."""

from ._base.formats.sizes import parse_size
from ._base.formats.yaml_text import load_yaml
from ._base.text import decode_text, encode_text, read_text
from ._base.writing import Writes, write_file

__all__ = [
    "Writes",
    "decode_text",
    "encode_text",
    "load_yaml",
    "parse_size",
    "read_text",
    "write_file",
]
