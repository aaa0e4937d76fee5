"""What `servepin check` finds in a TorchServe command."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from servepin import Finding, FindingCode, Request, ServepinError, plan, read_options, read_text
from servepin.hooks import Launch, Report, python_hook

from ..config.model_config import OWN_KEYS
from ..worker.metrics import GAUGES
from . import budget, command, cpu_launcher
from .server import Server, read_server

BLOCK_UNUSED = FindingCode(
    "torchserve-block-unused",
    "The `servepin:` block of model-config.yaml applies only when servepin runs in the worker: "
    "under `servepin run`, or with a handler that is based on `PinnedHandler`.",
)
VARIABLES_WITHHELD = FindingCode(
    "torchserve-variables-withheld",
    "TorchServe keeps the variables that match `blacklist_env_vars` from its workers. servepin "
    "reaches a worker through `PYTHONPATH` and variables that start with `SERVEPIN_`.",
)
METRICS_DROPPED = FindingCode(
    "torchserve-metrics-dropped",
    "The frontend silently drops metrics that its metrics file does not declare. Set "
    "`model_metrics_auto_detect=true`, or declare servepin's gauges as the TorchServe page "
    "shows. Placement itself is not affected.",
)


def check(launch: Launch) -> Report:
    report = Report()
    if not command.starts_server(launch):
        report.checked.append("that the command starts no server")
        return report
    found = launch.installed_version("torchserve")
    version = report.server_version(
        launch, "TorchServe", found=found, assumed=command.ASSUMED_VERSION
    )
    if not f"{version}.".startswith("0.12."):
        report.unchecked.append(f"how TorchServe {version} differs from {command.ASSUMED_VERSION}")
    report.unchecked.extend(f"the flag {flag[:60]}" for flag in command.unknown_flags(launch))

    server = read_server(launch, report)
    for each_check in (cpu_launcher.check, _options, budget.check, _blacklist, _metrics):
        report.findings.extend(each_check(server))
    report.checked.extend(budget.describe(server, model) for model in server.models)
    report.unchecked.extend(
        f"the threads of {model.name}, which runs in the C++ backend"
        for model in server.models
        if not model.is_python
    )
    report.unchecked.append("handlers' own code, and models or workflows registered later")
    return report


def _options(server: Server) -> Iterator[Finding]:
    """The `servepin:` block of each model."""
    launch, machine = server.launch, server.launch.machine
    for model in server.models:
        source = f"the servepin block of {model.name}"
        options, faults = read_options(model.config.block, launch.env, source=source, also=OWN_KEYS)
        yield from faults
        findings = list(model.config.faults)
        if model.config.block:
            alone = Request(model.name, machine.limits, options._replace(workers=None))
            findings += [
                f for f in plan(machine.topology, [alone]).findings if f.severity != "note"
            ]
        yield from (f._replace(message=f"{model.name}: {f.message}") for f in findings)
        if model.config.block and not (model.has_pinned_handler or budget.is_hooked(launch)):
            message = f"{model.name} has a servepin block, but nothing in its workers reads it."
            yield BLOCK_UNUSED.warning(message, "Start with `servepin run`.")


def _blacklist(server: Server) -> Iterator[Finding]:
    env = server.launch.env
    needed = {*python_hook(env), *(name for name in env if name.startswith("SERVEPIN_"))}
    try:
        pattern = re.compile(server.settings.get("blacklist_env_vars"))
    except (re.error, OverflowError, RecursionError):  # Java's syntax is not quite Python's
        return
    if withheld := sorted(filter(pattern.fullmatch, needed)):
        yield VARIABLES_WITHHELD.warning(
            f"blacklist_env_vars keeps {', '.join(withheld)} from the workers, so servepin may "
            "not place them as asked.",
            "Put (?!SERVEPIN_|PYTHONPATH) before the pattern, and the pattern in parentheses.",
        )


def _metrics(server: Server) -> Iterator[Finding]:
    settings = server.settings
    if settings.is_on("model_metrics_auto_detect"):
        return
    if not any(model.has_pinned_handler for model in server.models):
        return
    declared = ""
    if path := settings.get("metrics_config"):
        with contextlib.suppress(ServepinError):
            declared = read_text(server.launch.local_path(path))
    if missing := [name for name in GAUGES if name not in declared]:
        yield METRICS_DROPPED.finding(
            "warning" if settings.get("metrics_mode").lower() == "prometheus" else "note",
            f"TorchServe drops metrics that are not declared, here {', '.join(missing)}.",
            "Set model_metrics_auto_detect=true in config.properties.",
        )
