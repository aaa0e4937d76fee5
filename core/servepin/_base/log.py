"""Decisions and tracebacks on standard error, under SERVEPIN_LOG=debug.

This does not use `logging`, whose configuration belongs to the program that servepin runs in.
"""

from __future__ import annotations

import os
import sys
import traceback

from .interruptions import is_programs_own


def debugging() -> bool:
    return os.environ.get("SERVEPIN_LOG", "").strip().lower() == "debug"


def debug(message: str, *arguments: object, error: BaseException | None = None) -> None:
    """Print `message % arguments`, followed by the traceback of `error`."""
    if not debugging():
        return
    text = f"servepin[{os.getpid()}]: debug: {message % arguments if arguments else message}\n"
    if error is not None:
        text += "".join(traceback.format_exception(type(error), error, error.__traceback__))
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except Exception as failure:  # a closed standard error must not fail a request
        if is_programs_own(failure):
            raise
