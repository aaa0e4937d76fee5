"""Changing values in protobuf text, while every other character stays as it is."""

from __future__ import annotations

from .pbtxt import Entry, ListLayout, Message


class Edits:
    """Changes to `text`, given in terms of `parse(text)` and applied together by `result`.

    A `literal` is written as it is: a number, a name, `quote(string)` or `{ … }`.

    >>> from .pbtxt import parse
    >>> text = "group { count: 1 }  # tuned by hand"
    >>> edits = Edits(text)
    >>> edits.set(parse(text).message("group"), "count", "4")
    >>> edits.result()
    'group { count: 4 }  # tuned by hand'
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._replacements: dict[tuple[int, int], str] = {}
        self._removed_items: dict[ListLayout, list[int]] = {}

    def replace(self, entry: Entry, literal: str) -> None:
        """Give the entry another value."""
        self._replacements[entry.span] = literal

    def set(self, message: Message, name: str, literal: str) -> None:
        """Replace the field's last value, or add the field if the message lacks it."""
        if entries := message.named(name):
            self.replace(entries[-1], literal)
        else:
            self.add(message, f"{name}: {literal}")

    def add(self, message: Message, field: str) -> None:
        """Add a whole field, such as `count: 2`, at the end of the message."""
        text, at = self._text, message.end
        before = self._start_of_line(at)
        if not at and text:
            raise ValueError("the message is not part of the text")
        if at == len(text):
            is_first = (at, at) not in self._replacements
            addition = f"\n{field}\n" if before and is_first else f"{field}\n"
        elif before.strip():  # the closing brace shares its line
            addition = f"{field} " if before[-1].isspace() else f" {field}"
        else:
            at -= len(before)
            indent = self._indent_of_fields(message) or before + "  "
            addition = "".join(f"{indent}{line}\n" for line in field.splitlines())
        earlier = self._replacements.get((at, at), "")
        self._replacements[at, at] = earlier + addition.replace("\n", self._newline)

    def remove(self, entry: Entry) -> None:
        """Remove the entry, and its lines if nothing else stands on them."""
        start, end = entry.span if entry.items else entry.field_span
        if entry.items:
            self._removed_items.setdefault(entry.items, []).append(start)
        before = self._start_of_line(start)
        line_end = self._text.find("\n", end) + 1 or len(self._text)
        if not before.strip() and not self._text[end:line_end].strip():
            start, end = start - len(before), line_end
        self._replacements[start, end] = ""

    def result(self) -> str:
        """The new text. An edit inside a value that is replaced or removed has no effect."""
        replacements = dict(self._replacements)
        for layout, removed in self._removed_items.items():
            last_kept = max(set(layout.starts) - set(removed), default=-1)
            for start, comma in zip(layout.starts, layout.commas):
                if start in removed or start >= last_kept:
                    replacements[comma, comma + 1] = ""
        pieces, done = [], 0
        for (start, end), new in sorted(replacements.items()):
            if start >= done:
                pieces += [self._text[done:start], new]
                done = end
        return "".join(pieces) + self._text[done:]

    def _start_of_line(self, position: int) -> str:
        """The part of its line that comes before `position`."""
        return self._text[self._text.rfind("\n", 0, position) + 1 : position]

    def _indent_of_fields(self, message: Message) -> str:
        starts = (self._start_of_line(entry.field_span[0]) for entry in message.entries)
        return next((start for start in starts if start.isspace()), "")
