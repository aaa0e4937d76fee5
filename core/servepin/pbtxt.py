"""Reading and editing protobuf's text format, as in config.pbtxt and graph.pbtxt."""

from ._base.formats.pbtxt import MAX_BYTES, Entry, Message, integer, parse, quote
from ._base.formats.pbtxt_edits import Edits

__all__ = ["MAX_BYTES", "Edits", "Entry", "Message", "integer", "parse", "quote"]
