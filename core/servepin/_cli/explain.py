"""`servepin explain`."""

from __future__ import annotations

import difflib
import shutil
import textwrap

import click

from .._base.findings import ServepinError
from .._launch.plugins import explanations
from ..console import json_flag, print_json


@click.command()
@click.argument("code", required=False)
@json_flag
def explain(code: str | None, as_json: bool) -> None:
    """Print what a finding's CODE means, or list the codes."""
    known = explanations()
    if code is None:
        if as_json:
            print_json({"codes": sorted(known)})
        else:
            click.echo("\n".join(sorted(known)))
        return
    code = code.strip(" []").lower().replace("_", "-")
    if code not in known:
        near = difflib.get_close_matches(code, known, 3)
        fix = f"Try {' or '.join(near)}." if near else "Run `servepin explain` to list the codes."
        raise ServepinError(f"No finding has the code {code!r}.", fix)
    if as_json:
        print_json({"code": code, "explanation": known[code]})
        return
    width = min(shutil.get_terminal_size().columns, 100)
    text = textwrap.fill(known[code], width, break_on_hyphens=False, break_long_words=False)
    click.echo(f"{click.style(code, bold=True)}\n\n{text}")
