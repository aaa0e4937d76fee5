"""Collecting the finding codes that a package declares."""

from __future__ import annotations

import ast
from pathlib import Path

from .._base import findings


def declared_codes(package_file: str) -> dict[str, str]:
    """The explanation of each `FindingCode` in the folder of `package_file`, and below it.

    A plugin's `servepin_explain` hook returns `declared_codes(__file__)`.
    """
    codes = {}
    for path in sorted(Path(package_file).parent.rglob("*.py")):
        source = path.read_bytes()
        if b"FindingCode(" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "FindingCode":
                named = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
                declared = findings.FindingCode(*map(ast.literal_eval, node.args), **named)
                codes[declared.code] = declared.explanation
    return codes
