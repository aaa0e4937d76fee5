"""`servepin pack torchserve`: torch-model-archiver, with servepin put inside."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import click

from servepin import ServepinError, read_options
from servepin.console import json_flag, missing_extra, print_findings, print_json, printable
from servepin.files import Writes, encode_text, read_text
from servepin.packing import bundle
from servepin.torch_files import check_torchscript, read_pt2_contents, reject_misnamed_pt2

from ..config.archive import MAX_MEMBER_BYTES, handler_file, load_model_config, not_utf8
from ..config.handler_source import (
    STOCK_HANDLERS,
    build_pt2_error,
    mentions_pinned_handler,
    uses_stock_loader,
)
from ..config.model_config import OWN_KEYS, read_model_config

_MIXED_HANDLER = """\
from servepin_torchserve import PinnedHandler
from ts.torch_handler.{module} import {name}


class Handler(PinnedHandler, {name}):
    pass
"""
_SITECUSTOMIZE = '''\
"""Written by `servepin pack`: does what must come before torch loads."""

import os

from servepin.packing import run_next_sitecustomize
from servepin_torchserve.preload import prepare_worker

try:
    prepare_worker(os.path.dirname(__file__))
finally:
    run_next_sitecustomize(__file__)
'''
_FILE = click.Path(exists=True, dir_okay=False)


@click.command("torchserve")
@click.option("--model-name", required=True, help="The archive is NAME.mar.")
@click.option("--handler", required=True, help="A handler file, or a stock handler's name.")
@click.option("-v", "--version", default="1.0", show_default=True)
@click.option("--serialized-file", type=_FILE, help="The weights: .pt2, .onnx, .pt or .pth.")
@click.option("--model-file", type=_FILE, help="The model's class, for eager weights.")
@click.option("--extra-files", multiple=True, help="Files or folders, separated by commas.")
@click.option("-c", "--config-file", type=_FILE, help="A model-config.yaml.")
@click.option("-r", "--requirements-file", type=_FILE)
@click.option("--export-path", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--archive-format", type=click.Choice(["default", "zip-store"]), default="default")
@click.option("-f", "--force", is_flag=True, help="Replace an existing archive.")
@json_flag
def command(
    model_name: str,
    handler: str,
    extra_files: tuple[str, ...],
    config_file: str | None,
    export_path: Path,
    force: bool,
    as_json: bool,
    **passed_on: str | None,
) -> None:
    """Build a .mar that works on a server without servepin. Flags are torch-model-archiver's."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", model_name):
        raise ServepinError(
            f"TorchServe does not take {model_name!r} as a model's name.",
            "Start with a letter or a digit, and go on with those, _ . and -.",
        )
    target = export_path / f"{model_name}.mar"
    if target.exists() and not force:
        raise ServepinError(f"{target} exists.", "Add --force to replace it.")
    weights_file = passed_on["serialized_file"] or ""
    if weights_file.endswith((".pt", ".pt2")) and not passed_on["model_file"]:
        _validate_weights(weights_file, handler)
    extras = _expand(extra_files)
    files = [passed_on[name] for name in ("serialized_file", "model_file", "requirements_file")]
    inputs = filter(None, [handler_file(handler), config_file, *files, *extras])
    with Writes(inputs=inputs, parents=True) as writes:
        draft, work = writes.draft(target), writes.scratch(export_path)
        _run_archiver(
            work,
            model_name=model_name,
            handler=_handler(handler, work),
            config_file=config_file and _checked_config(config_file, work),
            extra_files=glob.escape(str(_gather_extras(extras, target, work))),
            **passed_on,
        )
        shutil.move(work / target.name, draft)
    if as_json:
        print_json({"path": str(target)})
    else:
        click.echo(f"Wrote {printable(str(target))}")


def _warn(text: str) -> None:
    click.echo(f"servepin: warning: {printable(text)}", err=True)


def _validate_weights(weights_file: str, handler: str) -> None:
    """Raise `ServepinError` if `handler` is known to fail on `weights_file`."""
    source = "PinnedHandler" if handler in STOCK_HANDLERS else read_text(handler_file(handler))
    if not uses_stock_loader(handler, encode_text(source)):
        return
    if weights_file.endswith(".pt"):
        reject_misnamed_pt2(weights_file)
        print_findings(list(check_torchscript(weights_file, None)), err=True)
    elif mentions_pinned_handler(source):
        read_pt2_contents(weights_file)
    else:
        raise build_pt2_error(weights_file)


def _handler(handler: str, work: Path) -> str:
    """The archiver's --handler. A stock handler gets PinnedHandler mixed in."""
    if handler in STOCK_HANDLERS:
        path = work / f"pinned_{handler}.py"
        path.write_text(_MIXED_HANDLER.format(module=handler, name=STOCK_HANDLERS[handler]))
        return str(path)
    file, function = handler_file(handler), handler.partition(":")[2]
    source = read_text(file)
    if not mentions_pinned_handler(source):
        is_function = function or re.search(r"^(async +)?def +handle\b", source, re.MULTILINE)
        other_way = "" if is_function else ", or subclass servepin_torchserve.PinnedHandler"
        _warn(f"To have the workers of {file} placed, start with `servepin run`{other_way}.")
    # The archiver finds the file of `module:function` only when it is given without `.py`.
    return f"{file.removesuffix('.py')}:{function}" if function else file


def _checked_config(file: str, work: Path) -> str:
    """A copy in UTF-8. A fault stops the command now, and is not left for a worker's log."""
    text = read_text(file, limit=MAX_MEMBER_BYTES)
    data = encode_text(text)
    config = read_model_config(load_model_config(data.decode(errors="replace"), file), {})
    faults = config.faults + read_options(config.block, {}, source=file, also=OWN_KEYS)[1]
    if faults:
        print_findings(faults, err=True)
        sys.exit(1)
    if stray_byte := not_utf8(data, file):  # only the user knows which letter it stands for
        _warn(f"{stray_byte.cause} {stray_byte.fix}")
    copy = work / "config" / os.path.basename(file)
    copy.parent.mkdir()
    copy.write_bytes(data)
    return str(copy)


def _expand(lists: tuple[str, ...]) -> list[str]:
    """The paths that --extra-files names, with commas and wildcards."""
    items = (
        item for each in lists for item in ([each] if os.path.exists(each) else each.split(","))
    )
    paths = []
    for item in filter(None, map(str.strip, items)):
        found = [item] if os.path.exists(item) else sorted(glob.glob(item))
        if not found:
            raise ServepinError(f"--extra-files names {item}, which does not exist.", "Check it.")
        paths += found
    return paths


def _gather_extras(paths: list[str], target: Path, work: Path) -> Path:
    """One folder with all that goes to the archive's root. A folder gives its contents."""

    def our_own_output(parent: str, names: list[str]) -> list[str]:
        scratch = [name for name in names if name.startswith(".servepin-")]
        return scratch + [target.name] * os.path.samefile(parent, target.parent)

    folder = work / "extras"
    bundle(folder, "servepin_torchserve")
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    for path in paths:
        if os.path.isdir(path):
            shutil.copytree(path, folder, ignore=our_own_output, dirs_exist_ok=True)
        else:
            shutil.copy2(path, folder)
    return folder


def _run_archiver(work: Path, **config: str | None) -> None:
    try:
        from model_archiver.model_archiver_config import ModelArchiverConfig
        from model_archiver.model_packaging import generate_model_archive
    except ImportError as error:
        raise missing_extra("torchserve", error) from None
    if "," in str(work):
        raise ServepinError(
            f"The archiver cannot work in {work.parents[1]}.", "Avoid a comma in it."
        )
    (work / "staging").mkdir()
    # The archiver wipes and reuses TMPDIR/NAME.
    usual, tempfile.tempdir = tempfile.tempdir, str(work / "staging")
    try:
        generate_model_archive(ModelArchiverConfig(export_path=str(work), **config))
    finally:
        tempfile.tempdir = usual
