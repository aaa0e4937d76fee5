"""config.pbtxt files that Triton refuses, or reads otherwise than they were meant."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from servepin import Finding, FindingCode, read_options
from servepin.console import missing_extra

from ...config.model_config import options_in, read_config
from ..deployment import Deployment
from ..repository import Model

CONFIG_REFUSED = FindingCode(
    "triton-config-refused",
    "Triton cannot use this config.pbtxt: its syntax, a value or its name is wrong, it leaves the "
    "backend unknown, or it was saved with a byte order mark or as UTF-16. Correct it and save it "
    "as plain UTF-8. `servepin fix` corrects the encoding.",
)
CONFIG_CUT_SHORT = FindingCode(
    "triton-config-cut-short",
    "config.pbtxt ends its lines with CR alone. For Triton a comment ends only at LF, so it "
    "ignores the rest of the file without a word. Save it with LF or CRLF, as `servepin fix` does.",
)
CONFIG_UNKNOWN_FIELD = FindingCode(
    "triton-config-unknown-field",
    "config.pbtxt has a field that the installed tritonclient does not know. If it is "
    "misspelt, Triton refuses the file. If the server is newer, upgrade tritonclient.",
)
CONFIG_UNVALIDATED = FindingCode(
    "triton-config-unvalidated",
    "Field names and values in config.pbtxt are validated with tritonclient, which is not "
    "installed. Every other check has run. Install servepin's `triton` extra.",
)
DROP_IN_IGNORED = FindingCode(
    "triton-drop-in-ignored",
    "A model.py that uses servepin lies beside a model file, but config.pbtxt names another "
    "backend or none, and Triton then prefers the file's native backend. Write "
    '`backend: "python"`.',
)
GPU_MISSING = FindingCode(
    "triton-gpu-missing",
    "An instance group has `kind: KIND_GPU`, or lists `gpus`, but the server will see no GPU, so "
    "the model fails to load. Give the container a GPU, or use `KIND_CPU`. With `--root`, only "
    "NVIDIA devices on the PCI bus count, so the GPU of WSL or of a Jetson board is missed.",
)
_ENCODING_FIX = (
    "Save the file as UTF-8 without a byte order mark, with LF or CRLF line ends, or run "
    "`servepin fix` on this command."
)


def check_configs(deployment: Deployment) -> Iterator[Finding]:
    for model in deployment.repository.models:
        findings = [*_check_backend(model), *_check_gpus(model, deployment.repository.gpus)]
        if model.file.is_file():
            findings += [*check_encoding(model), *_check_fields(model), *_check_name(model)]
        source = f"the servepin_ parameters of {model.file}"
        findings += read_options(options_in(model.parameters), {}, source=source)[1]
        for finding in findings:
            yield deployment.about_model(model.name, finding)


def config_refused(model: str, cause: str, fix: str = "Correct the file.") -> Finding:
    return CONFIG_REFUSED.error(f"Triton cannot load model {model!r}: {cause.rstrip('.')}.", fix)


def check_encoding(model: Model) -> Iterator[Finding]:
    data = model.file.read_bytes()
    if (encoding := json.detect_encoding(data)) != "utf-8":
        fault = "starts with a byte order mark" if encoding == "utf-8-sig" else f"is in {encoding}"
        yield config_refused(model.name, f"{model.file} {fault}", _ENCODING_FIX)
    if b"\r" in data.partition(b"#")[2].rstrip() and b"\n" not in data:
        message = f"{model.file} ends its lines with CR, so Triton ignores all after its first #."
        yield CONFIG_CUT_SHORT.error(message, _ENCODING_FIX)


def config_schema() -> Any:
    """tritonclient's ModelConfig class, or None where that is not installed."""
    try:
        from tritonclient.grpc.model_config_pb2 import ModelConfig
    except (ImportError, RuntimeError):  # the second is tritonclient without its grpc extra
        return None
    return ModelConfig


def _check_fields(model: Model) -> Iterator[Finding]:
    schema = config_schema()
    if schema is None:
        message = "Without tritonclient, the fields of config.pbtxt files are not validated."
        fix = missing_extra("triton", ImportError(name="tritonclient")).fix
        yield CONFIG_UNVALIDATED.note(message, fix)
    elif fault := _schema_fault(model, schema, allow_unknown=True):
        yield config_refused(model.name, fault)
    elif fault := _schema_fault(model, schema, allow_unknown=False):
        message = f"{fault}. Triton refuses the file, unless it is newer than this tritonclient."
        yield CONFIG_UNKNOWN_FIELD.warning(message, "Correct the field's name.")


def _schema_fault(model: Model, schema: Any, *, allow_unknown: bool) -> str | None:
    from google.protobuf import text_format

    # Triton takes bytes in a string that are not UTF-8, and Python's protobuf does not.
    text = read_config(model.file)[0].encode(errors="replace").decode()
    try:
        text_format.Parse(text, schema(), allow_unknown_field=allow_unknown)
    except (text_format.ParseError, ValueError) as error:
        return f"{model.file}:{str(error)[:200].rstrip('.')}"
    return None


def _check_name(model: Model) -> Iterator[Finding]:
    stated = model.config.text("name")
    if stated and stated != model.name:
        cause = f"{model.file} calls it {stated!r}, which is not the name of its folder"
        yield config_refused(model.name, cause, "Remove the name, or rename the folder.")


def _check_backend(model: Model) -> Iterator[Finding]:
    if model.versions and not model.backend:
        cause = "neither its config nor the names of its files tell the backend"
        yield config_refused(model.name, cause, f'Write backend: "NAME" in {model.file}.')
    elif model.imports_servepin and model.is_native:
        yield DROP_IN_IGNORED.error(
            f"Model {model.name!r} has a model.py that uses servepin, but Triton gives it to the "
            f"{model.backend} backend and never runs that file.",
            f'Write backend: "python" in {model.file}, in place of any backend or platform.',
        )


def _check_gpus(model: Model, usable_gpus: int) -> Iterator[Finding]:
    for group in model.groups:
        if not usable_gpus and (group.kind == "GPU" or group.gpus):
            yield GPU_MISSING.error(
                f"The instance group {group.name!r} of model {model.name!r} asks for a GPU, but "
                "the server will see none, and the model fails to load.",
                f"Give the server a GPU, or write kind: KIND_CPU with no gpus in {model.file}.",
            )
        elif group.gpus and group.kind != "GPU":
            cause = f"its group {group.name!r} lists gpus, but has the kind KIND_{group.kind}"
            yield config_refused(model.name, cause, f"Remove gpus from the group in {model.file}.")
