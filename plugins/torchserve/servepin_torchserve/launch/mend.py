"""How `servepin run` starts TorchServe. The user's files stay as they are."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from servepin import Finding, FindingCode, ServepinError
from servepin.files import encode_text, write_file
from servepin.hooks import Launch, Mend, Report, python_hook

from ..config.model_config import WORKER_COUNTS_VARIABLE
from . import command, cpu_launcher
from .server import Server, read_server

MENDED = FindingCode(
    "torchserve-mended",
    "`servepin run` changed the server's environment, as the message says. Your own files are "
    "never changed.",
)
LAUNCHER_OFF = FindingCode(
    "torchserve-launcher-off",
    "`servepin run` turned TorchServe's CPU launcher off, for the reasons in the message. "
    "servepin places each worker instead, and takes `cpu_launcher_args` as its own options.",
)


def mend(launch: Launch) -> Mend | None:
    if not command.starts_server(launch):
        return None
    server = read_server(launch, Report())
    settings = server.settings
    env = {**python_hook(launch.env), **_worker_counts(server)}
    message = "Each TorchServe worker takes a share of the cores before its model loads."
    findings = [MENDED.note(message, "Nothing. See `servepin status`.")]
    overrides = {}
    if settings.is_on("cpu_launcher_enable"):
        conflicts = list(cpu_launcher.conflicts(server))
        if conflicts and (settings.reads_variables or settings.can_be_copied):
            if settings.reads_variables:
                env["TS_CPU_LAUNCHER_ENABLE"] = "false"
            else:
                overrides["cpu_launcher_enable"] = "false"
            options = _launcher_options(server)
            env.update(options)
            findings.append(_launcher_off(conflicts, options))
        elif not conflicts and not cpu_launcher.is_found(launch):
            python = command.interpreter(launch)
            path = [str(_folder_with_python(python)), launch.env.get("PATH", os.defpath)]
            env["PATH"] = os.pathsep.join(filter(None, path))
            message = f"PATH now leads TorchServe's CPU launcher to {python}."
            findings.append(MENDED.note(message, "Nothing."))
    if settings.can_be_corrected:
        message = f"TorchServe gets a corrected copy of {settings.file}."
        findings.append(MENDED.note(message, "Run `servepin check` to see what to correct."))
    if overrides or settings.can_be_corrected:
        env.update(config_copy(server, overrides))
    return Mend(launch.command, env, findings=findings)


def config_copy(server: Server, overrides: Mapping[str, str]) -> dict[str, str]:
    """The variable that makes the server read a private copy of its config, with `overrides`."""
    copy = _private_file("config.properties", server.settings.copy(overrides), 0o600)
    return {"TS_CONFIG_FILE": str(copy)}


def _worker_counts(server: Server) -> dict[str, str]:
    """TorchServe never tells a worker how many its model has, so the first would take all cores."""
    counts: Counter[str] = Counter()
    for model in server.models:
        counts[model.name] += model.processes
    several = {name: count for name, count in counts.items() if count > 1}
    value = json.dumps(several)
    # The kernel refuses to start a program with a variable of 128 KiB.
    return {WORKER_COUNTS_VARIABLE: value} if several and len(value) < 64 << 10 else {}


def _launcher_options(server: Server) -> dict[str, str]:
    options = cpu_launcher.translate(server.settings.get("cpu_launcher_args"))
    env = {f"SERVEPIN_{name.upper()}": value for name, value in options.items()}
    return {name: value for name, value in env.items() if name not in server.launch.env}


def _launcher_off(conflicts: list[Finding], variables: Mapping[str, str]) -> Finding:
    reasons = " ".join(finding.message for finding in conflicts)
    assignments = " ".join(f"{name}={value}" for name, value in variables.items())
    outcome = f"It is turned off, and {assignments} is set." if variables else "It is turned off."
    return LAUNCHER_OFF.note(f"{reasons} {outcome}", "Set cpu_launcher_enable=false.")


def _folder_with_python(python: Path) -> Path:
    beside = python.with_name("python")
    if beside.exists() and beside.resolve() == python.resolve():
        return python.parent
    script = f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n'
    return _private_file("python", script, 0o700).parent


def _private_file(name: str, text: str, mode: int) -> Path:
    """A file in the user's cache, at one path for one content, or else in a temporary folder."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    digest = hashlib.sha256(encode_text(text)).hexdigest()[:16]
    path = Path(cache, "servepin", "torchserve", digest, name).absolute()
    try:
        write_file(path, text, mode=mode, parents=True)
    except ServepinError:
        path = Path(tempfile.mkdtemp(prefix="servepin-"), name)
        write_file(path, text, mode=mode)
    return path
