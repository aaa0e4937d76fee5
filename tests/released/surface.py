"""Print, as JSON, the public surface of whichever servepin this Python imports.

`surface.py INPUTS OVMS_ENTRY_POINT` runs the commands on the files in INPUTS, from an empty
working directory.
"""

import importlib
import inspect
import json
import os
import pkgutil
import sys
from unittest import mock

import click
from click.testing import CliRunner

import servepin

MODULES = [
    "servepin",
    "servepin.console",
    "servepin.hooks",
    "servepin.packing",
    "servepin.pools",
    "servepin.pools.onnxruntime",
    "servepin.pools.openvino",
    "servepin_onnxruntime",
    "servepin_torchserve",
    "servepin_triton",
    "servepin_triton.runtimes",
]
HOOKS = ["recognize", "check", "mend", "explain", "pack_command"]
COMMANDS = [
    "servepin topology --root {0}/machine",
    "servepin plan --workers 9 --root {0}/machine",
    "servepin snapshot machine.tar.gz",
    "servepin check --root {0}/machine -- env OMP_NUM_THREADS=64 python app.py",
    "servepin run --dry-run --root {0}/machine -- sleep 1",
    "servepin status",
    "servepin doctor --seconds 0.2 {1}",
    "servepin explain cores-claimed",
    "servepin explain",
    "servepin pack torchserve --model-name m --handler base_handler --export-path store",
    "servepin pack triton {0}/model.onnx -o repository/m",
    "ovms-gen-config {0}/models --root {0}/machine",
    "ovms-gen-config {0}/models --root {0}/machine --per-node -o config.json --verify",
]
# Their keys are the user's or the server's, not ours.
FREE_FORM = {"env", "config"}


def parameters(function):
    """Name, kind and default of each parameter. A default that is no literal is only `...`."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return (
            repr(value) if isinstance(value, (bool, int, float, str, tuple, type(None))) else "..."
        )

    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("servepin")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    return [name for name in names if not name.startswith("_")]


def names():
    found = {}
    for module in map(importlib.import_module, MODULES):
        hooks = [f"servepin_{hook}" for hook in HOOKS if module.__name__ == "servepin.hooks"]
        for name in [*module.__all__, *hooks]:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(value)
            for member in members(value) if isinstance(value, type) else ():
                found[f"{path}.{member}"] = parameters(getattr(value, member, None))
    return found


def click_command(entry_point):
    with mock.patch.object(click.Command, "main", autospec=True) as main:
        pkgutil.resolve_name(entry_point)()
    return main.call_args.args[0]


def flags(command, path):
    for position, parameter in enumerate(
        p for p in command.params if isinstance(p, click.Argument)
    ):
        yield f"{path} argument {position}, {parameter.nargs} words"
    for parameter in (p for p in command.params if isinstance(p, click.Option)):
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag}" + ("" if parameter.is_flag else " VALUE")
            yield from (f"{path} {flag} {c}" for c in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{path} {name}")


def fields(value, path):
    """The path of each field. One that is not null also gives its type."""
    yield path
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    elif isinstance(value, dict) and path.rpartition(".")[2] not in FREE_FORM:
        for key, item in value.items():
            yield from fields(item, f"{path}.{key}")


def main(inputs, ovms_entry_point):
    programs = {
        "servepin": click_command("servepin._cli:main"),
        "ovms-gen-config": click_command(ovms_entry_point),
    }
    surface = {"file": servepin.__file__, "names": names(), "fields": []}
    surface["flags"] = [flag for name, each in programs.items() for flag in flags(each, name)]
    worker = servepin.join("surface", pin=False)  # for `status` to show
    surface["worker"] = [name for name in members(servepin.Worker) if hasattr(worker, name)]
    for line in COMMANDS:
        program, *words = line.format(inputs, os.getpid()).split()
        words.insert(words.index("--") if "--" in words else len(words), "--json")
        result = CliRunner().invoke(programs[program], words, catch_exceptions=False)
        report = json.loads(result.stdout)
        surface.setdefault("codes", []).extend(report.get("codes", ()))
        if words[0] in ("status", "doctor") or program != "servepin":
            report["findings"] = []  # which there are depends on the moment, or on the release
        surface["fields"] += fields(report, line)
    json.dump(surface, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
