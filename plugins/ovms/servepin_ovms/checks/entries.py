"""Checking the settings of each model: those that the server would refuse, drop or be slowed by."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from servepin import Finding, FindingCode, counted

from ..config import properties
from ..config.config_file import PREPROCESSING_KEYS
from ..config.devices import device_advice, kind, parse_target
from ..config.shapes import DYNAMIC, served_shape, shape_syntax_errors
from ..models.network import Network
from ..models.servables import COMMAND_LINE, Servable

MAX_NIREQ = 100_000

DEVICE_INVALID = FindingCode(
    "ovms-device-invalid",
    "OpenVINO does not know this `target_device`, so the model never loads. Names are in "
    "capitals, with no spaces: `CPU`, `GPU.1`, `HETERO:GPU,CPU`.",
)
KEY_LEGACY = FindingCode(
    "ovms-key-legacy",
    "`plugin_config` has a key from an old OpenVINO, which the server still renames. Write "
    "the present name.",
)
KEY_UNSUPPORTED = FindingCode(
    "ovms-key-unsupported",
    "`plugin_config` has a key that the device does not list. The server stops reading the "
    "model list there: that model and all later ones are skipped, a reload unloads them, and "
    "the process stays up. A server for a single model exits. Remove or replace the key.",
)
VALUE_INVALID = FindingCode(
    "ovms-value-invalid",
    "A value passes the schema, but the server or OpenVINO refuses or drops it when it loads "
    "the model. Write it as the fix says.",
)
BATCH_IGNORED = FindingCode(
    "ovms-batch-ignored",
    "An entry has both `shape` and `batch_size`, and the server uses only the shape. Put the "
    "batch size in the shape's first dimension.",
)
CPU_RESERVATION = FindingCode(
    "ovms-cpu-reservation",
    "`ENABLE_CPU_RESERVATION` does not give cores back when a model is reloaded, so after a "
    "few reloads nothing compiles. Remove the key, or restart the server for each change.",
)
NPU_DYNAMIC_SHAPE = FindingCode(
    "ovms-npu-dynamic-shape",
    "An NPU compiles a classic model only for fixed shapes. Give each input one with "
    "`--shape`, or use another device.",
)


def check_entries(servables: Sequence[Servable]) -> Iterator[Finding]:
    for index, servable in enumerate(servables):
        if valid_device := parse_target(servable.device):
            yield from _check_values(servable)
        else:
            message = f"Model {servable.name!r} has the unknown device {servable.device!r}."
            yield DEVICE_INVALID.error(message, device_advice(servable.device))
        if servable.is_graph:  # its plugin_config also takes the keys of OpenVINO GenAI
            continue
        later = [] if servable.set_in else servables[index + 1 :]
        if valid_device:
            yield from _check_keys(servable, later)
        elif servable.properties:
            message = f"Model {servable.name!r} has a plugin_config, but an unknown device takes "
            message += f"no key. {_effect_of_bad_key(servable, later)}"
            yield KEY_UNSUPPORTED.error(message, "Correct the device.")
        yield from _check_settings(servable)
        yield from _check_shapes(servable)


def unchecked_settings(servable: Servable) -> Iterator[str]:
    """A phrase for the settings of a model that `check_entries` cannot judge."""
    keys = [key for key in servable.properties if not properties.has_value_rule(key)]
    keys += [key for key in PREPROCESSING_KEYS if key in servable.config]
    if keys:
        yield f"the values of {', '.join(keys[:8])} for {servable.name!r}"


def _invalid(servable: Servable, what: str, fix: str) -> Finding:
    return VALUE_INVALID.error(f"Model {servable.name!r} has {what}.", fix)


def _check_values(servable: Servable) -> Iterator[Finding]:
    for key, value in servable.properties.items():
        if wanted := properties.wanted_value(servable.target, key, value):
            yield _invalid(servable, f"{key}: {value!r}, which fails to compile", f"Give {wanted}.")


def _check_keys(servable: Servable, later: Sequence[Servable]) -> Iterator[Finding]:
    name, target = servable.name, servable.target
    given = servable.config.get("plugin_config", {})
    passed = properties.renamed(given)
    for key, value in given.items():
        if key not in passed:
            ((new_key, new_value),) = properties.renamed({key: value}).items()
            message = f"Model {name!r} has the old key {key}, which the server renames."
            yield KEY_LEGACY.warning(message, f'Write "{new_key}": "{new_value}".')
    for key, value in passed.items():
        if properties.READ_ONLY.fullmatch(key):
            finding = _invalid(servable, f"the read-only property {key}", f"Remove {key}.")
            # AUTO and its like drop such a key, where a plain device fails to compile.
            yield finding._replace(severity="warning") if target.mode else finding
        elif key == properties.PER_DEVICE and isinstance(value, dict):
            yield KEY_UNSUPPORTED.warning(
                f"Model {name!r} has {key}. The server parses it, but for a classic model it then "
                "refuses each key that the device does not list, and the CPU does not list this.",
                "If the server refuses it, move the nested settings to the top level.",
            )
        elif not properties.takes_key(target, key):
            message = f"Model {name!r} has the key {key}, which {servable.device} does not take. "
            message += _effect_of_bad_key(servable, later)
            yield KEY_UNSUPPORTED.error(message, properties.key_advice(target, key))


def _effect_of_bad_key(servable: Servable, later: Sequence[Servable]) -> str:
    if servable.set_in == COMMAND_LINE:
        return "The server exits."
    skipped = "this model"
    if later:
        names = ", ".join(each.name for each in later[:8]) + (", ..." * (len(later) > 8))
        skipped += f" and {counted(len(later), 'later model')} ({names})"
    return (
        f"The server ends the model list there: it skips {skipped}, and a reload unloads what "
        "it skips."
    )


def _check_settings(servable: Servable) -> Iterator[Finding]:
    config = servable.config
    if config.get("nireq", 0) > MAX_NIREQ:
        yield _invalid(servable, f"nireq {config['nireq']}", f"Give at most {MAX_NIREQ}.")
    if ".." in servable.joined_path.split("/"):
        what = f"the path {servable.joined_path}, but the server forbids .. in a model's path"
        is_own = ".." in config.get("base_path", "").split("/")
        culprit = "the model" if is_own else "--config_path, or of the graph"
        yield _invalid(servable, what, f"Give the absolute path of {culprit}.")
    if config.get("shape") and config.get("batch_size"):
        message = f"Model {servable.name!r} has a shape, so its batch_size is ignored."
        yield BATCH_IGNORED.warning(
            message, "Put the batch size in the shape, and remove batch_size."
        )
    if properties.is_on(servable.properties.get("ENABLE_CPU_RESERVATION")):
        yield CPU_RESERVATION.warning(
            f"Model {servable.name!r} reserves its cores, and a reload does not give them back.",
            "Remove ENABLE_CPU_RESERVATION, or restart the server instead of reloading.",
        )


def _check_shapes(servable: Servable) -> Iterator[Finding]:
    errors = shape_syntax_errors(servable.config)
    for key, text in errors:
        example = "(1,3,224,224), (1,1:512)" if key == "shape" else "4, 1:8"
        yield _invalid(servable, f"the {key} {text!r}", f"Write it as {example} or auto.")
    for network in () if errors else servable.networks.values():
        yield from _check_shape_names(servable, network)
        yield from _check_shape_sizes(servable, network)


def _list_inputs(network: Network) -> str:
    inputs = (f"{each.served_names[0]} {each.shape}" for each in network.inputs[:8])
    return f"Its inputs are {', '.join(inputs)}."


def _check_shape_names(servable: Servable, network: Network) -> Iterator[Finding]:
    shape = servable.config.get("shape") or {}
    if isinstance(shape, str):
        if shape != "auto" and len(network.inputs) > 1:
            what = "several inputs, so each shape needs its input's name"
            yield _invalid(servable, what, _list_inputs(network))
        return
    served_names = {name for each in network.inputs for name in each.served_names}
    for name in shape:
        if (new_name := network.new_names.get(name)) and name not in served_names:
            what = f"a shape for {name!r}, which mapping_config.json renames"
            yield _invalid(servable, what, f"Use the name {new_name!r}.")
        elif name not in served_names:
            what = f"a shape for {name!r}, which is not an input"
            yield _invalid(servable, what, _list_inputs(network))


def _check_shape_sizes(servable: Servable, network: Network) -> Iterator[Finding]:
    for each in network.inputs:
        name = each.served_names[0]
        sizes = served_shape(each.served_names, each.shape, servable.config)
        if each.shape and len(sizes) != len(each.shape):
            # Operations such as a product or a ReLU take any rank, so only a compile can tell.
            yield VALUE_INVALID.warning(
                f"Model {servable.name!r} has a shape of rank {len(sizes)} for {name!r}, whose "
                f"rank is {len(each.shape)}. Few models can be reshaped to another rank.",
                _list_inputs(network),
            )
        elif _needs_static(servable) and any(low != high or low == DYNAMIC for low, high in sizes):
            yield NPU_DYNAMIC_SHAPE.error(
                f"Model {servable.name!r} has the dynamic input {name!r}, and an NPU needs "
                "static shapes.",
                "Give a fixed shape for each input (--shape), or use another device. "
                + _list_inputs(network),
            )


def _needs_static(servable: Servable) -> bool:
    target = servable.target
    can_fall_back = target.mode == "AUTO" and len(target.devices) > 1
    return not can_fall_back and "NPU" in map(kind, target.devices)
