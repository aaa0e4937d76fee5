"""`--verify`: compiling and running the models in a child, which may crash or be killed."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from servepin import Finding, FindingCode

from ..config.properties import STREAMS, THREADS, count, takes_key
from ..models.network import read_model_argument
from ..models.runtime import load_openvino
from ..models.servables import Servable

VERIFY_FAILED = FindingCode(
    "ovms-verify-failed",
    "The model did not compile with its settings, or the process that loaded it died. The server "
    "would meet the same. The message has OpenVINO's reason.",
)
VERIFY_NOT_RUN = FindingCode(
    "ovms-verify-not-run",
    "The model compiled, but refused the inputs that `--verify` invented, so its memory figure "
    "lacks the activations. Give the real shape with `--shape`.",
)
VERIFY_DIFFERS = FindingCode(
    "ovms-verify-differs",
    "OpenVINO runs another number of threads or streams than the config asks for. It cuts them to "
    "the CPUs that it may use, so verify on the machine that the config is for.",
)


def verify(servables: Sequence[Servable]) -> tuple[list[dict[str, Any]], list[Finding]]:
    """A report for each compiled model, with its real threads, streams and memory."""
    load_openvino()
    parts = [(each, part) for each in servables for part in each.networks]
    child = subprocess.run(
        [sys.executable, "-m", "servepin_ovms.generate.compile_child"],
        input=json.dumps([_job(*each) for each in parts]),
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = [line for line in child.stdout.splitlines() if line.startswith('{"stage"')]
    reports = []
    findings: list[Finding] = []
    for (servable, part), line in zip(parts, lines):
        reports.append({"name": servable.label(part), **json.loads(line)})
        findings += _check_report(servable, reports[-1])
    for servable, part in parts[len(reports) :][:1]:
        message = (
            f"The process that loaded {servable.label(part)!r} died with status "
            f"{child.returncode}. {child.stderr.strip()[-300:]}"
        )
        fix = "Status -9 usually means too little memory: allow more, or use smaller weights."
        findings.append(VERIFY_FAILED.error(message.strip(), fix))
    return reports, findings


def _job(servable: Servable, part: str) -> dict[str, Any]:
    passed = servable.properties
    if servable.is_graph:  # its other keys are for OpenVINO GenAI
        passed = {key: value for key, value in passed.items() if takes_key(servable.target, key)}
    config: dict[str, Any] = servable.config | {
        "target_device": servable.device,
        "plugin_config": passed,
    }
    network = servable.networks[part]
    own_names = {new: own for own, new in network.new_names.items()}
    for key in ("shape", "layout"):  # the child reads no mapping_config.json
        if isinstance(config.get(key), dict):
            config[key] = {own_names.get(name, name): text for name, text in config[key].items()}
    return {"file": read_model_argument(network.path), "config": config}


def _check_report(servable: Servable, report: dict[str, Any]) -> Iterator[Finding]:
    name = report["name"]
    if report["stage"] == "compile":
        message = f"Model {name!r} does not compile on {servable.device}: {report['error']}"
        yield VERIFY_FAILED.error(message, "Change its settings or device.")
    elif report["stage"] == "run":
        message = f"Model {name!r} compiles, but fails on invented inputs: {report['error']}"
        yield VERIFY_NOT_RUN.warning(message, "Give its real --shape.")
    for key, field in ((THREADS, "threads"), (STREAMS, "streams")):
        planned, real = count(servable.properties.get(key)), report.get(field)
        if planned and real and planned != real:
            message = f"Model {name!r} runs {real} {field} here, not the planned {planned}."
            fix = "Verify on the machine that the config is for."
            yield VERIFY_DIFFERS.warning(message, fix)
