"""Loading torch's model files: `.pt2` archives, and TorchScript where torch still has it."""

from __future__ import annotations

import importlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...._base.findings import Finding, FindingCode, ServepinError, Severity
from ...._base.interruptions import is_programs_own
from .aoti import CompiledModel, TensorSpec

TORCHSCRIPT_UNAVAILABLE = FindingCode(
    "torchscript-unavailable",
    "torch 2.16 removed TorchScript, so a `.pt` file from `torch.jit.save` no longer loads. Export "
    "the model with `torch.export` and serve the `.pt2` archive, or keep an older torch. It is a "
    "note where the server's version of torch cannot be read.",
)
_FIRST_VERSION_WITHOUT_TORCHSCRIPT = (2, 16)
_CONVERT = (
    'Write a .pt2 archive with torch.export.save(torch.export.export(model, inputs), "model.pt2") '
    'and serve that, or install "torch<2.16".'
)
_COMPILED_MEMBER = re.compile(r"(?:[^/]+/)?data/aotinductor/([^/]+)/[^/]*wrapper\.cpp")
_EXPORTED_MEMBER = re.compile(r"(?:[^/]+/)?models/(model)\.json|serialized_exported_program\.json")
_CONTAINER_MODULE = re.compile(r'"type\\?": \\?"([\w.]+)\.\w+')


class Pt2Contents(NamedTuple):
    """The model in an archive. `text` is its graph, or its C++ source if it is compiled.

    `device_type` is the one that it was compiled for, and None if it is only exported.
    """

    model_name: str
    text: str
    device_type: str | None


class Pt2Model(NamedTuple):
    """A loaded archive. `module` takes the arguments of the original `forward`.

    `inputs` and `outputs` have an entry for each leaf of the pytree specs `in_spec` and
    `out_spec`: a `TensorSpec`, or the value of a constant. A compiled model lists only its tensor
    inputs, and its `outputs` are None, since the archive does not record them. Nor does it record
    `argument_names`, those of `forward`.
    """

    module: Any
    in_spec: Any
    out_spec: Any
    inputs: list[Any]
    outputs: list[Any] | None
    argument_names: Sequence[str] = ()


def check_torchscript(
    file_name: str, torch_version: str | None, severity: Severity = "error"
) -> Iterator[Finding]:
    """Yield a finding unless `torch_version`, which is None if unknown, can load TorchScript."""
    if torch_version is None:
        message = f"{file_name} is loaded as TorchScript, which torch 2.16 and later do not have."
        yield TORCHSCRIPT_UNAVAILABLE.note(message, _CONVERT)
        return
    version = tuple(map(int, re.findall(r"[0-9]{1,6}", torch_version)[:2]))
    if version >= _FIRST_VERSION_WITHOUT_TORCHSCRIPT:
        error = _build_torchscript_error(file_name, torch_version)
        yield TORCHSCRIPT_UNAVAILABLE.finding(severity, error.cause, error.fix)


def require_torchscript(path: str | os.PathLike[str]) -> None:
    """Raise `ServepinError` if the installed torch cannot load the TorchScript file `path`."""
    import torch

    reject_misnamed_pt2(path)
    if not hasattr(torch.jit, "load"):
        raise _build_torchscript_error(os.path.basename(path), torch.__version__)


def reject_misnamed_pt2(path: str | os.PathLike[str]) -> None:
    """Raise `ServepinError` if `path`, which has TorchScript's suffix, is a `.pt2` archive."""
    try:
        read_pt2_contents(path)
    except (ServepinError, FileNotFoundError):
        return
    cause = f"{path} is a torch.export archive, but its suffix selects TorchScript."
    raise ServepinError(cause, "Rename it so that it ends in .pt2.")


def _build_torchscript_error(file_name: str, torch_version: str) -> ServepinError:
    cause = f"{file_name} is loaded as TorchScript, which torch {torch_version} does not have."
    return ServepinError(cause, _CONVERT)


def read_pt2_contents(path: str | os.PathLike[str]) -> Pt2Contents:
    """Find the one model in the archive `path`, without torch. A compiled form is preferred."""
    try:
        with zipfile.ZipFile(path) as archive:
            if found := _find_member(archive, _COMPILED_MEMBER):
                name, member = found
                metadata = json.loads(archive.read(f"{member[:-4]}_metadata.json"))
                return Pt2Contents(name, archive.read(member).decode(), metadata["AOTI_DEVICE_KEY"])
            if found := _find_member(archive, _EXPORTED_MEMBER):
                return Pt2Contents(found[0], archive.read(found[1]).decode(), None)
        cause = "it holds no exported or compiled model"
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
        cause = str(error)
    raise ServepinError(
        f"Cannot read {path} as a .pt2 archive: {cause}.",
        "Write it with torch.export.save or torch._inductor.aoti_compile_and_package.",
    )


def _find_member(archive: zipfile.ZipFile, pattern: re.Pattern[str]) -> tuple[str, str] | None:
    """Return the name and the member of the model that is named `model`, or of the only one."""
    members = {m[1] or "model": m[0] for m in map(pattern.fullmatch, archive.namelist()) if m}
    if "model" in members:
        return "model", members["model"]
    if len(members) > 1:
        raise ValueError(f"it holds the models {sorted(members)}; expected one")
    return members.popitem() if members else None


def load_pt2(path: str | os.PathLike[str], device: Any = "cpu") -> Pt2Model:
    """Load the exported or AOTInductor archive `path` onto `device`. Raises `ServepinError`."""
    import torch

    path, device = os.fspath(path), torch.device(device)
    model_name, text, device_type = read_pt2_contents(path)
    if device_type not in (None, device.type):
        raise ServepinError(
            f"{path} was compiled for {device_type}, but this worker runs on {device}.",
            f"Compile it for {device.type}, or run the worker on {device_type}.",
        )
    missing_packages = []
    try:
        # A container class, such as a ModelOutput of transformers, registers itself on import.
        for module_name in set(_CONTAINER_MODULE.findall(text)) - {"__main__"}:
            try:
                importlib.import_module(module_name)
            except ImportError:  # the class may be registered under another name
                missing_packages.append(module_name.partition(".")[0])
        if device_type is None:
            return _load_exported_program(path, device)
        model = CompiledModel(path, model_name, text, device)
        return Pt2Model(model, model.in_spec, model.out_spec, model.inputs, None)
    except Exception as error:
        if isinstance(error, (ServepinError, MemoryError)) or is_programs_own(error):
            raise
        if missing_packages:
            raise ServepinError(
                f"{path} uses a class of {missing_packages[0]}, which cannot be imported.",
                f"Install {missing_packages[0]}, or export a model that returns a tuple or a dict.",
            ) from error
        raise ServepinError(
            f"torch {torch.__version__} cannot load {path}: {type(error).__name__}: {error}",
            "Export it with this version of torch, and install the packages that define its "
            "operators and its output classes.",
        ) from error


def _load_exported_program(path: str, device: Any) -> Pt2Model:
    import torch
    from torch.export.passes import move_to_device_pass

    program = torch.export.load(path)
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    if any(getattr(value, "device", device) != device for value in values.values()):
        program = move_to_device_pass(program, device)

    def describe_leaves(specs: list[Any], kind: str) -> list[Any]:
        arguments = (spec.arg for spec in specs if spec.kind.name == kind)
        return [_describe_leaf(argument, values.get(argument.name)) for argument in arguments]

    module = program.module()
    module.eval = lambda: module  # torch's raises, since the mode is fixed at export
    return Pt2Model(
        module,
        program.call_spec.in_spec,
        program.call_spec.out_spec,
        describe_leaves(program.graph_signature.input_specs, "USER_INPUT"),
        describe_leaves(program.graph_signature.output_specs, "USER_OUTPUT"),
        program.module_call_graph[0].signature.forward_arg_names or (),
    )


def _describe_leaf(argument: Any, value: Any) -> Any:
    """Return a constant's value, or a `TensorSpec`. A symbolic number has the shape None."""
    import torch

    if hasattr(argument, "value"):
        return argument.value
    if isinstance(value, torch.Tensor):
        shape = tuple(size if isinstance(size, int) else -1 for size in value.shape)
        return TensorSpec(value.dtype, shape)
    dtypes = {torch.SymBool: torch.bool, torch.SymFloat: torch.float64}
    return TensorSpec(dtypes.get(type(value), torch.int64), None)
