"""A parser of protobuf's text format that needs no schema and remembers where each value stands.

protobuf's own parser drops comments and positions, needs the server's schema, and is not
installed where a Triton instance has to read its config.pbtxt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..findings import ServepinError
from ..text import encode_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
_TOKEN = re.compile(
    r"""(?P<skipped>\s+|\#[^\n]*)
    |(?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*')
    |(?P<word>[\w.+-]+)
    |(?P<other>.)""",
    re.ASCII | re.VERBOSE,
)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]{1,32}|0[0-7]{0,32}|[1-9][0-9]{0,32})")
_SCALAR = re.compile(
    r"-?([A-Za-z_]\w*|0[xX][0-9a-fA-F]+|0[0-7]+"
    r"|((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?[fF]?)",
    re.ASCII,
)
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|(?:u|U0000)([0-9a-fA-F]{4})"
    rb"|U(000[1-9a-fA-F][0-9a-fA-F]{4}|0010[0-9a-fA-F]{4})|(.))"
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\""))
_CLOSERS = {"{": "}", "<": ">"}


class Entry(NamedTuple):
    """One value of a field. A list such as `dims: [1, 2]` gives an entry for each item.

    `quoted` tells a string from a number or a name. `span` is the value's place in the text, and
    `field_span` that of the whole field. `items` is the list that holds the value, if one does.
    """

    name: str
    value: str | Message
    quoted: bool
    line: int
    span: tuple[int, int]
    field_span: tuple[int, int]
    items: ListLayout | None = None


class ListLayout(NamedTuple):
    """Where each item of a list starts, and where the commas between them stand."""

    starts: tuple[int, ...]
    commas: tuple[int, ...]


class Message:
    """The fields between a pair of braces, or of a whole file.

    Any field may be repeated. The accessors take a value of the wrong sort for absent.
    `end` is the position of the closing brace, or the length of the file.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.fields: dict[str, list[Any]] = {}
        self.end = 0

    def named(self, name: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.name == name]

    def texts(self, name: str) -> list[str]:
        return [value for value in self.fields.get(name, ()) if isinstance(value, str)]

    def text(self, name: str) -> str:
        """The field's last value, or an empty string."""
        return "".join(self.texts(name)[-1:])

    def number(self, name: str) -> int:
        """The field's last value, or 0 where that is no integer."""
        return integer(self.text(name)) or 0

    def messages(self, name: str) -> list[Message]:
        return [value for value in self.fields.get(name, ()) if isinstance(value, Message)]

    def message(self, name: str) -> Message:
        """The field's last value, or an empty message."""
        return (self.messages(name) or [Message()])[-1]

    def walk(self) -> Iterator[Message]:
        """This message and every message inside it, in the order of the file."""
        yield self
        for entry in self.entries:
            if isinstance(entry.value, Message):
                yield from entry.value.walk()


def parse(text: str) -> Message:
    """Read `text`, in linear time. Raises ServepinError with the line of the first fault.

    >>> parse('group [{ count: 0x2 }]  # two').message("group").number("count")
    2
    """
    return _Parser(text).message("", depth=0)


def integer(text: str) -> int | None:
    """The value of a decimal, octal or hexadecimal integer, or None for anything else."""
    if not _INTEGER.fullmatch(text):
        return None
    return int(text, 16 if "x" in text.lower() else 8 if text.lstrip("-")[0] == "0" else 10)


def quote(text: str) -> str:
    """`text` as a string literal."""
    data = encode_text(text)
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def _unescape(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, short, long, other = escape.groups()
    if short or long:
        return chr(int(short or long, 16)).encode("utf-8", "surrogatepass")
    if other:
        return bytes([_SIMPLE_ESCAPES[other[0]]])
    return bytes([int(octal, 8) & 255 if octal else int(hexadecimal, 16)])


class _Parser:
    """Recursive descent with one token of lookahead."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup != "skipped")
        self._token, self._kind = "", ""
        self._start = self._taken_end = 0
        self._line = 1
        self._take()

    def _take(self) -> str:
        taken, found = self._token, next(self._tokens, None)
        self._taken_end = self._start + len(taken)
        start = found.start() if found else len(self._text)
        self._line += self._text.count("\n", self._start, start)
        self._start = start
        self._token, self._kind = (found[0], str(found.lastgroup)) if found else ("", "")
        return taken

    def _skip(self, *tokens: str) -> bool:
        return self._token in tokens and bool(self._take())

    def _fault(self, wanted: str) -> ServepinError:
        found = repr(self._token[:40]) if self._token else "the end of the file"
        if self._token in ('"', "'"):
            found = "a quote that is not closed on its line"
        elif self._text.startswith(("//", "/*"), self._start):
            found += " (a comment starts with #)"
        elif self._token in ("\u201c", "\u201d", "\u2018", "\u2019"):
            found += " (a typographic quote)"
        return ServepinError(f"line {self._line}: expected {wanted}, found {found}")

    def message(self, closer: str, depth: int) -> Message:
        if depth > MAX_DEPTH:
            raise self._fault(f"at most {MAX_DEPTH} levels of nesting")
        message = Message()
        while self._token != closer:
            self._field(message, closer, depth)
        message.end = self._start
        self._take()
        return message

    def _field(self, message: Message, closer: str, depth: int) -> None:
        start, name = self._start, self._name(closer)
        has_colon = self._skip(":")
        entries: list[Entry] = []
        commas, layout = [], None
        if self._skip("["):
            while not self._skip("]"):
                if entries:
                    commas.append(self._start)
                    if not self._skip(","):
                        raise self._fault("',' or ']'")
                entries.append(self._entry(name, has_colon, depth))
            layout = ListLayout(tuple(entry.span[0] for entry in entries), tuple(commas))
        else:
            entries.append(self._entry(name, has_colon, depth))
        self._skip(",", ";")
        span = (start, self._taken_end)
        message.entries += [entry._replace(field_span=span, items=layout) for entry in entries]
        message.fields.setdefault(name, []).extend(entry.value for entry in entries)

    def _name(self, closer: str) -> str:
        if self._skip("["):  # an extension, or the type of an Any
            parts = []
            while self._kind == "word" or self._token == "/":
                parts.append(self._take())
            if not (parts and self._skip("]")):
                raise self._fault("a type's name and ']'")
            return f"[{''.join(parts)}]"
        if not _NAME.fullmatch(self._token):
            raise self._fault(f"a field's name or {closer!r}" if closer else "a field's name")
        return self._take()

    def _entry(self, name: str, has_colon: bool, depth: int) -> Entry:
        start, line, quoted = self._start, self._line, self._kind == "string"
        value: str | Message
        if self._token in _CLOSERS:
            value = self.message(_CLOSERS[self._take()], depth + 1)
        elif not has_colon:
            raise self._fault(f"':' or '{{' after {name[:40]}")
        else:
            value = self._string() if quoted else self._scalar()
        return Entry(name, value, quoted, line, (start, self._taken_end), (0, 0))

    def _string(self) -> str:
        pieces = []
        while self._kind == "string":  # adjacent strings are one
            try:
                pieces.append(_ESCAPE.sub(_unescape, encode_text(self._token[1:-1])))
            except (KeyError, UnicodeEncodeError):
                raise self._fault("a string with valid escapes (write \\\\ for \\)") from None
            self._take()
        return b"".join(pieces).decode("utf-8", "surrogateescape")

    def _scalar(self) -> str:
        sign = self._take() if self._token == "-" else ""
        if not _SCALAR.fullmatch(sign + self._token):
            raise self._fault("a value (a number, a name or a quoted string)")
        return sign + self._take()
