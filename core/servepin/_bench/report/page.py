"""The page of `--html`: one file that loads nothing and runs no script."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from ... import __version__
from ...console import printable
from . import plots
from .outcome import Outcome
from .tables import tables

_TEMPLATE = Path(__file__).with_name("page.html")


def render(outcome: Outcome, url: str, command: Sequence[str], cores: int) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    return environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        url=url,
        command=shlex.join(command),
        cores=cores,
        version=__version__,
        recommendation=outcome.recommendation,
        findings=outcome.findings,
        tables=tables(outcome),
        plots={
            "Latency against load": plots.latency_against_load(outcome),
            "Rate against workers": plots.rate_against_workers(outcome),
        },
    )
