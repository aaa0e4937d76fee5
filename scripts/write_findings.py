"""Write docs/findings.md from the text that `servepin explain` prints."""

import textwrap
from pathlib import Path

from servepin._launch.explanations import declared_codes
from servepin._launch.plugins import CORE, explanations_by_plugin

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/findings.md"
INTRODUCTION = """\
# Findings

A finding has a stable `code`, a `severity`, a `message` with this machine's numbers, and a `fix`.
An `error` means that the server would fail, or would drop a setting that you gave; a command that
finds one exits with 1. `servepin explain CODE` prints the same text as this page, which
`scripts/write_findings.py` writes.
"""
PLUGINS = {
    "torchserve": "TorchServe",
    "triton": "Triton",
    "vllm": "vLLM",
    "ovms": "OpenVINO Model Server",
    "llama_cpp": "llama.cpp",
}
# The core's codes are grouped by the package that declares them.
CORE_PACKAGES = {
    "_launch": "Any command",
    "_runtimes": "Runtimes inside a worker",
    "_observe": "status and doctor",
    "_bench": "bench",
}
REST_OF_THE_CORE = "Options, plans and the ledger"


def groups():
    """Each section's title, and the explanations in it."""
    known = explanations_by_plugin()
    found = {title: known[name] for name, title in PLUGINS.items()}
    for package, title in CORE_PACKAGES.items():
        found[title] = declared_codes(str(ROOT / "core/servepin" / package / "__init__.py"))
    listed = {code for codes in found.values() for code in codes}
    found[REST_OF_THE_CORE] = {c: text for c, text in known[CORE].items() if c not in listed}
    return {title: codes for title, codes in found.items() if codes}


def page():
    wrap = textwrap.TextWrapper(100, break_on_hyphens=False, break_long_words=False).fill
    contents, sections = [], []
    for title, codes in groups().items():
        anchor = title.lower().replace(" ", "-").replace(".", "").replace(",", "")
        contents.append(f"- [{title}](#{anchor})\n")
        sections.append(f"## {title}\n")
        sections += [f"### {code}\n\n{wrap(text)}\n" for code, text in sorted(codes.items())]
    return "\n".join([INTRODUCTION, "".join(contents), *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
