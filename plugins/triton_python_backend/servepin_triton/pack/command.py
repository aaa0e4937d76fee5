"""The command line of `servepin pack triton`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from servepin import ServepinError
from servepin.console import json_flag, print_findings, print_json, printable
from servepin.files import Writes
from servepin.torch_files import check_torchscript, reject_misnamed_pt2

from ..config.backends import backend_of, served_versions, stated_backend, version_folders
from ..config.model_config import config_file, read_config
from .folder import add_to_version, write_version
from .settings import TENSOR_SYNTAX, Settings, config_text
from .source import (
    files_of_model,
    files_of_script,
    is_script,
    main_file_in,
    script_name,
    version_holding,
)

_POSITIVE = click.IntRange(1, 2**31 - 1)
_EXISTING = click.Path(exists=True, path_type=Path)


@click.command("triton")
@click.argument("source", type=_EXISTING)
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The model's folder, whose name is the model's.  [default: models/ and the file's stem]",
)
@click.option("--version", type=_POSITIVE, help="The model version.  [default: 1]")
@click.option("--include", type=_EXISTING, multiple=True, help="A file or folder to pack as well.")
@click.option("--instances", type=click.IntRange(1, 4096), help="How many instances.  [default: 1]")
@click.option("--kind", type=click.Choice(["cpu", "gpu"], False), help="Where they run.")
@click.option("--host-policy", metavar="NAME", help="The host policy of the instances.")
@click.option("--max-batch-size", type=_POSITIVE, help="Batch dynamically, up to this many rows.")
@click.option(
    "--input-tensor", "inputs", metavar=TENSOR_SYNTAX, multiple=True, help="As x:FP32:3,-1,-1."
)
@click.option(
    "--output-tensor", "outputs", metavar=TENSOR_SYNTAX, multiple=True, help="As --input-tensor."
)
@click.option("--set", "options", metavar="NAME=VALUE", multiple=True, help="A servepin option.")
@click.option(
    "-f",
    "--force",
    is_flag=True,
    help="Replace a version folder that exists, and edit a config.pbtxt that exists.",
)
@json_flag
def pack_triton(
    source: Path,
    folder: Path | None,
    version: int | None,
    include: Sequence[Path],
    force: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write a Triton model folder that has servepin inside.

    SOURCE is a torch.export (.pt2), ONNX, OpenVINO IR or TorchScript file, or a model.py of your
    own. It may also be a model's directory in a repository, which is then packed in place.

    TorchScript states no tensors, so it needs --input-tensor and --output-tensor. In a
    config.pbtxt that exists, only the settings that flags ask for are changed.
    """
    try:
        file = main_file_in(source, version) if source.is_dir() else source
        target = _target(source, file, folder, version)
        config = _new_config(file, target.parent, Settings(**flags), force=force)
        _write(file, target, include, config, force=force)
        warnings = list(_warnings(target.parent))
    except OSError as error:
        cause = f"Cannot read {error.filename}: {error.strerror}."
        raise ServepinError(cause, "Check the path and its permissions.") from None
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    if as_json:
        report = {"folder": str(target.parent), "version": int(target.name)}
        print_json({**report, "config_kept": config is None})
    else:
        kept = ", and kept its config.pbtxt" if config is None else ""
        click.echo(printable(f"Wrote version {target.name} of {target.parent}{kept}."))


def _target(source: Path, file: Path, folder: Path | None, version: int | None) -> Path:
    """The version folder to write, which may be the one that holds `file`."""
    own = version_holding(file)
    if own is not None and folder is None and (source.is_dir() or is_script(file)):
        folder = own.parent
    folder = folder or Path("models", file.stem)
    if own is not None and own.parent.resolve() == folder.resolve():
        return folder / str(version or own.name)
    return folder / str(version or 1)


def _new_config(file: Path, folder: Path, settings: Settings, *, force: bool) -> str | None:
    """The text for config.pbtxt, or None where the one that is there stays as it is."""
    path = config_file(folder)
    own = version_holding(file)
    # A model.py that is copied out of another repository needs its tensors, and so its config.
    start = config_file(own.parent) if own and is_script(file) and not path.exists() else path
    text, config = read_config(start)
    has_tensors = all(config.named(side) for side in ("input", "output"))
    if file.suffix.lower() == ".pt":
        _validate_torchscript(file, has_tensors or bool(settings.inputs and settings.outputs))
    if path.exists() and not force:
        if any(settings):
            fix = "Give --force to change only these settings in it, or edit it yourself."
            raise ServepinError(f"{path} exists.", fix)
        if stated_backend(config) not in ("", "python"):
            raise ServepinError(
                f"{path} names the {stated_backend(config)} backend, which never runs a model.py.",
                'Give --force to change it to backend: "python", and keep the rest of the file.',
            )
        return None
    new = config_text(start, settings, name=folder.absolute().name)
    return None if path.exists() and new == text else new


def _validate_torchscript(file: Path, has_tensors: bool) -> None:
    reject_misnamed_pt2(file)
    print_findings(list(check_torchscript(str(file), None)), err=True)
    if not has_tensors:
        raise ServepinError(
            f"{file} is loaded as TorchScript, which states no types or shapes.",
            "Give each, as in --input-tensor x:FP32:3,224,224 --output-tensor y:FP32:10",
        )


def _write(
    file: Path, version: Path, include: Sequence[Path], config: str | None, *, force: bool
) -> None:
    own = version_holding(file)
    in_place = own is not None and own.resolve() == version.resolve()
    if version.exists() and not (in_place or force):
        raise ServepinError(f"{version} exists.", "Give another --version, or --force.")
    script = None
    if is_script(file):
        has_config = config_file(version.parent).exists()
        script = script_name(version.parent if has_config or own is None else own.parent)
    files = files_of_model(file) if script is None else files_of_script(file, script)
    extra = {path.absolute().name: path for path in include}
    if in_place and script not in (None, file.name):
        raise ServepinError(f"Triton runs {script}, and not {file}.", f"Pack {version / script}.")
    if taken := sorted(n for n in extra if n in files or (in_place and (version / n).exists())):
        raise ServepinError(f"{version} has a {taken[0]} already.", "Leave it out of --include.")
    with Writes(inputs=[*(() if in_place else files.values()), *include], parents=True) as writes:
        if in_place:
            add_to_version(writes, version, extra, script)
        else:
            write_version(writes, version, files | extra, script)
        if config is not None:
            writes.file(config_file(version.parent), config)


def _warnings(folder: Path) -> Iterator[str]:
    """What still keeps Triton from serving the folder through servepin."""
    config = read_config(config_file(folder))[1]
    if (backend := backend_of(config, folder)) != "python":
        yield (
            f"{config_file(folder)} names no backend, so Triton will choose {backend or 'none'} "
            'and never run model.py. Add backend: "python", or give --force.'
        )
    for version in served_versions(config, version_folders(folder)):
        if not (version / script_name(folder)).exists():
            yield f"{version} is served too, but has no {script_name(folder)}. Pack it as well."
