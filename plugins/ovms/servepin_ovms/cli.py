"""The `ovms-gen-config` command."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import click

import servepin
from servepin import Finding, Machine, ServepinError, console

from .config.config_file import Document, read_config, render
from .config.releases import ASSUMED, Release
from .generate import tables
from .generate.drafts import Draft, Job, Outcome, generate
from .generate.mount import Mount
from .generate.output import write_configs
from .generate.servers import ServerPlan, machine_of, node_servers, one_server, start_command
from .generate.settings import Settings
from .generate.verify import verify
from .memory.device_limits import Devices
from .models.repository import RepositoryModel, scan

_PORTS = click.IntRange(1, 60000)
_MODEL_FLAGS = {
    "device": ("DEVICE", "CPU (the default), GPU.1, NPU, AUTO:GPU,CPU, HETERO:GPU,CPU..."),
    "weight": ("N", "A model's share of the CPUs, relative to the others' (1)."),
    "hint": ("HINT", "latency (the default), throughput, or cumulative for AUTO."),
    "shape": ("SHAPE", '(1,3,224,224), auto, or {"input": "(1,1:512)"}.'),
    "batch_size": ("SIZE", "4, 1:8, -1 or auto."),
    "versions": ("POLICY", "latest (the default), latest:2, all, or 1,3."),
    "plugin_config": ("JSON", "More OpenVINO properties. They win over the plan."),
}


def _model_flags(command: Callable[..., None]) -> Callable[..., None]:
    for name, (value, text) in reversed(_MODEL_FLAGS.items()):
        flag = f"--{name.replace('_', '-')}"
        command = click.option(flag, multiple=True, metavar=f"[MODEL=]{value}", help=text)(command)
    return command


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("repository")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Replace this file, and keep the old one as FILE.bak. Default: standard output.",
)
@click.option("--update", is_flag=True, help="Merge into the file, and keep all else in it.")
@click.option("--rebalance", is_flag=True, help="With --update, plan every model's threads anew.")
@_model_flags
@click.option("--device-limits", metavar="FILE", help="An OVMS debug log, clinfo output or JSON.")
@click.option("--container-path", metavar="PATH", help="Where the server sees REPOSITORY.")
@click.option(
    "--cpu-policy",
    type=click.Choice(["divide", "share"]),
    default="divide",
    help="Divide the cores among the models (the default), or give each all of them.",
)
@click.option("--server-version", metavar="VERSION", help=f"The release of OVMS ({ASSUMED}).")
@console.root_flag
@click.option("--cores", metavar="N", help="Plan for N cores: of --root, or of an unseen machine.")
@click.option("--per-node", is_flag=True, help="Write a config and a command for each NUMA node.")
@click.option("--port", type=_PORTS, default=9000, help="The first node's gRPC port (9000).")
@click.option("--rest-port", type=_PORTS, default=8000, help="The first node's REST port (8000).")
@click.option("--verify", is_flag=True, help="Compile and run each model before writing.")
@console.json_flag
@click.version_option(servepin.__version__)
def command(**flags: Any) -> None:
    """Write OpenVINO Model ServerPlan's config.json for REPOSITORY, if its models fit.

    A flag that takes [MODEL=] sets every model, or the one named, and may be repeated.
    """
    _check_usage(flags)
    cores = servepin.parse_options({"cores": flags["cores"]}, {}).cores
    machine = (
        machine_of(cores) if cores and not flags["root"] else servepin.read_machine(flags["root"])
    )
    mount, release = _mount(flags), Release.parse(flags["server_version"])
    output = Path(os.path.abspath(flags["output"] or "config.json"))
    repository, findings = _scan(mount.here)
    job = Job(
        repository,
        mount,
        output.parent,
        Settings({name: flags[name] for name in _MODEL_FLAGS}),
        machine,
        Devices(flags["device_limits"], live=not (flags["root"] or cores)),
        release,
        share=flags["cpu_policy"] == "share",
        rebalance=flags["rebalance"],
    )
    files = _output_files(output, machine, cores, flags)
    outcome = generate(
        job,
        {
            s: _config_to_update(path, release) if flags["update"] else None
            for s, path in files.items()
        },
    )
    findings += outcome.findings
    verified: list[dict[str, Any]] = []
    if flags["verify"] and not console.exit_status(findings):
        verified, more = verify(outcome.drafts[0].servables)
        findings += more
    drafts = [] if console.exit_status(findings) else outcome.drafts
    backups: list[Path] = []
    if flags["output"]:
        inputs = [*outcome.files, *(Path(flags[f]) for f in ("device_limits", "root") if flags[f])]
        documents = {files[draft.server]: draft.document for draft in drafts}
        backups, dropped = write_configs(documents, repository, inputs, backup=not flags["update"])
        findings += dropped
    nodes = [
        _node_report(draft, files[draft.server], index, mount, flags)
        for index, draft in enumerate(drafts if flags["per_node"] else ())
    ]
    report = {
        "config": drafts[0].document if drafts else None,
        "findings": [finding.as_json() for finding in findings],
        "memory": [pool.as_json() for pool in outcome.pools.by_name.values()],
        "nodes": nodes,
        "verified": verified,
        "backups": [str(path) for path in backups],
    }
    if flags["as_json"]:
        console.print_json(report)
    else:
        _show(outcome, findings, report, flags["output"])
    raise SystemExit(console.exit_status(findings))


def _check_usage(flags: dict[str, Any]) -> None:
    for flag in ("update", "per_node"):
        if flags[flag] and not flags["output"]:
            raise ServepinError(f"--{flag.replace('_', '-')} needs a file.", "Add -o config.json.")
    if flags["rebalance"] and not flags["update"]:
        raise ServepinError("--rebalance is for an existing file.", "Add --update.")
    if "" in (flags["repository"], flags["output"], flags["device_limits"]):
        raise ServepinError("A path is empty.", "Check the variables in the command.")


def _scan(repository: Path) -> tuple[list[RepositoryModel], list[Finding]]:
    try:
        return scan(repository)
    except OSError as error:
        cause = f"Cannot read {error.filename}: {error.strerror}."
        raise ServepinError(cause, "Check the path and its permissions.") from None


def _mount(flags: dict[str, Any]) -> Mount:
    here, there = Path(os.path.abspath(flags["repository"])), flags["container_path"]
    if there is not None and (not there.startswith("/") or ".." in there.split("/")):
        cause = f"--container-path {there} is not a plain absolute path."
        raise ServepinError(cause, "Give the mount point, such as /models.")
    if not f"{here}{there}".isprintable():
        raise ServepinError(f"{here} cannot be written in a config.", "Use a printable path.")
    return Mount(here, PurePosixPath(there) if there else None)


def _output_files(
    path: Path, machine: Machine, cores: int | None, flags: dict[str, Any]
) -> dict[ServerPlan, Path]:
    if not flags["per_node"]:
        return {one_server(machine, cores): path}
    servers = node_servers(machine, cores)
    if abs(flags["port"] - flags["rest_port"]) < len(servers):
        cause = f"The ports of {len(servers)} servers would overlap."
        raise ServepinError(cause, "Set --port and --rest-port further apart.")
    return {each: path.parent / f"{path.stem}.node{each.node}{path.suffix}" for each in servers}


def _config_to_update(path: Path, release: Release) -> Document | None:
    """The present config, or None where the file is missing or empty."""
    if not os.path.isfile(path) or not path.stat().st_size:
        return None
    document, findings = read_config(path, release)
    if document is None:
        raise ServepinError(f"Cannot update: {findings[0].message}", findings[0].fix)
    return document


def _node_report(
    draft: Draft, path: Path, index: int, mount: Mount, flags: dict[str, Any]
) -> dict[str, Any]:
    server, seen = draft.server, mount.served(path)
    return {
        "node": server.node,
        "cpus": list(server.cpus),
        "file": str(path),
        "config": draft.document,
        "command": start_command(server, seen, flags["port"] + index, flags["rest_port"] + index),
    }


def _show(outcome: Outcome, findings: list[Finding], report: Document, output: str | None) -> None:
    """Print the result. Standard output gets only the config, or the nodes' start commands."""
    for draft in outcome.drafts:
        tables.print_models(draft.servables)
    tables.print_memory(outcome.pools)
    tables.print_verified(report["verified"])
    console.print_findings(findings, err=True)
    if report["config"] is None:
        click.echo("Refused: nothing was written.", err=True)
    elif output:
        written = [node["file"] for node in report["nodes"]] or [output]
        kept = "".join(f" The old file is now {backup}." for backup in report["backups"])
        click.echo(console.printable(f"Wrote {', '.join(written)}.{kept}"), err=True)
    else:
        click.echo(render(report["config"]), nl=False)
    for node in report["nodes"]:
        click.echo(shlex.join(node["command"]))


def main() -> None:
    console.run_command(command, "ovms-gen-config")
