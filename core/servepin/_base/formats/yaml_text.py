"""Loading YAML with PyYAML, within limits and with errors that name the line."""

from __future__ import annotations

from typing import Any

from ..findings import ServepinError, format_install_command, missing_extra

MAX_VALUES = 100_000


def load_yaml(
    text: str, name: str, *, fix: str = "Correct the file's YAML.", extra: str | None = None
) -> object:
    """The document in `text`. Raises ServepinError with `name`, the line and `fix`.

    `extra` is the extra of servepin's to recommend where PyYAML is not installed.
    """
    try:
        import yaml  # the servers that read YAML bring it; the core does not depend on it
    except ImportError as error:
        if extra:
            raise missing_extra(extra, error) from None
        cause = f"Reading {name} needs PyYAML, which is not installed."
        raise ServepinError(cause, f"Run: {format_install_command('pyyaml')}") from None
    try:
        _limit_expansion(yaml.compose(text, yaml.SafeLoader))
        return yaml.safe_load(text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        cause = f"{name}, line {line}, holds a control character or a byte that is not UTF-8."
        raise ServepinError(cause, "Remove it, and save the file as UTF-8.") from None
    except Exception as error:  # PyYAML's constructors raise many kinds beside its own
        mark = getattr(error, "problem_mark", None)
        where = f"{name}, line {mark.line + 1}" if mark else name
        problem = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
        raise ServepinError(f"Cannot read {where}, which is not YAML: {problem}.", fix) from None


def _limit_expansion(root: Any) -> None:
    """Count the values before building them: a few lines of aliases can stand for billions."""
    waiting, seen = [root] if root else [], 0
    while waiting:
        node = waiting.pop()
        children = node if isinstance(node, tuple) else node.value
        if not isinstance(children, str):
            waiting += children
            seen += len(children)
        if seen > MAX_VALUES:
            raise ValueError(f"its aliases expand to over {MAX_VALUES:,} values")
