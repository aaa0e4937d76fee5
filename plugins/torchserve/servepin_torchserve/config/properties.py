"""config.properties, which has three readings: Java's, the `torchserve` script's and its author's.

The script looks for a few keys with a simple parser of its own before it starts the Java frontend,
which reads the whole file as java.util.Properties.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError, read_text

MAX_BYTES = 4 << 20
_BLANKS = " \t\f"
_LINE_END = re.compile("\r\n|\r|\n")
_PAIR = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_REFERENCE = re.compile(r"\$\$([^$]{2,})\$\$")
_REPLACEMENT_SYNTAX = re.compile(r"\\(.?)|\$([01]?)", re.DOTALL)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class PropertiesFile(NamedTuple):
    """One file in its three readings.

    `as_typed` is what an editor shows. `for_java` is read as Latin-1, as Java does. `for_script`
    is what the script finds, or would find if the file were UTF-8 (`is_utf8`). `bad_escape` is
    the first line with a `\\u` that Java refuses.
    """

    as_typed: dict[str, str]
    for_java: dict[str, str]
    for_script: dict[str, str]
    is_utf8: bool = True
    has_byte_order_mark: bool = False
    bad_escape: str | None = None


def read_properties(path: Path) -> PropertiesFile:
    text = read_text(path, limit=MAX_BYTES)
    data = path.read_bytes()
    for_java, for_script = data.decode("latin-1"), data.decode("utf-8", "surrogateescape")
    return PropertiesFile(
        parse(text),
        parse(for_java),
        parse_as_script(for_script),
        not has_stray_bytes(for_script),
        data.startswith(_BYTE_ORDER_MARKS),
        first_bad_escape(text),
    )


def has_stray_bytes(text: str) -> bool:
    """Whether decoding met bytes that are not UTF-8."""
    return bool(re.search("[\udc80-\udcff]", text))


def parse(text: str) -> dict[str, str]:
    """The keys and values, as java.util.Properties reads them.

    >>> parse("a = 1\\nb: 2")
    {'a': '1', 'b': '2'}
    """
    pairs = (_PAIR.match(line) for line in _logical_lines(text))
    return {_unescape(pair[1]): _unescape(pair[2]) for pair in pairs if pair}


def parse_as_script(text: str) -> dict[str, str]:
    """The keys and values that the `torchserve` script finds: only `key=value` on one line."""
    lines = (line.strip() for line in _LINE_END.split(text))
    pairs = (line.partition("=") for line in lines if not line.startswith("#"))
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}


def first_bad_escape(text: str) -> str | None:
    """The first setting in which `\\u` is not followed by four hexadecimal digits."""
    for line in _logical_lines(text):
        if any(escape[2] == "u" for escape in _ESCAPE.finditer(line)):
            return line
    return None


def _logical_lines(text: str) -> Iterator[str]:
    """The lines without comments, each joined with those that a backslash continues it on."""
    pieces: list[str] = []
    for raw in _LINE_END.split(text):
        line = raw.lstrip(_BLANKS)
        if not pieces and line[:1] in ("", "#", "!"):
            continue
        continued = (len(line) - len(line.rstrip("\\"))) % 2
        if piece := line[: len(line) - continued]:
            pieces.append(piece)
        if pieces and not continued:
            yield "".join(pieces)
            pieces = []
    if pieces:
        yield "".join(pieces)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _CONTROLS.get(m[2], m[2]), text)


def substitute(value: str, environ: Mapping[str, str]) -> str:
    """Replace each `$$NAME$$` by that variable. Raises ServepinError where the frontend stops.

    >>> substitute("$$COUNT$$", {"COUNT": "2"})
    '2'
    """

    def variable(reference: re.Match[str]) -> str:
        name = reference[1]
        if name not in environ:
            raise ServepinError(f"the variable {name[:80]} is not set", f"Set {name[:80]}.")

        # The frontend hands the value to Matcher.appendReplacement, where \ and $ are syntax.
        def syntax(match: re.Match[str]) -> str:
            if not (match[1] or match[2]):
                raise ServepinError(
                    f"the variable {name} holds a {match[0]}, which Java takes for syntax",
                    f"Put a backslash before each $ and \\ in {name}.",
                )
            return match[1] or reference[int(match[2])]

        return _REPLACEMENT_SYNTAX.sub(syntax, environ[name])

    return _REFERENCE.sub(variable, value)


def format_properties(for_java: Mapping[str, str], for_script: Mapping[str, str]) -> str:
    """A file in which Java reads `for_java`, and the script reads `for_script` and nothing else."""
    # Java's lines come last, so that they win. The script skips them, since they have no `=`.
    # The blank line ends a continuation.
    script_lines = "".join(f"{key}={value}\n\n" for key, value in for_script.items())
    java_lines = "".join(f"{_escape(key)}:{_escape(value)}\n" for key, value in for_java.items())
    return script_lines + java_lines


def _escape(text: str) -> str:
    def as_code_units(match: re.Match[str]) -> str:
        units = match[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in units)

    return re.sub(r"[^!-~]|[\\=:#!]", as_code_units, text)
