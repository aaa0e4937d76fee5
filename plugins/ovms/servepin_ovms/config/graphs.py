"""Reading graph.pbtxt for the models that it loads: LLMs, embeddings, diffusion and their like."""

from __future__ import annotations

import difflib
import json
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError, pbtxt, read_text

from .config_file import Document, parse_json
from .validation import faults

MAX_BYTES = 1 << 20
_COPY_AGAIN = "Correct that line, or copy or export the graph again."
_NUMBERS = ("cache_size", "draft_cache_size")
_STRINGS = (
    "models_path", "device", "target_device", "plugin_config", "draft_models_path", "draft_device",
    "offload_moe_ratio",
)  # fmt: skip
_FIELDS_READ = (*_NUMBERS, *_STRINGS, "pipeline_type")
# These load no model themselves: they call those of the config or subconfig, or convert data.
_MODEL_FREE_CALCULATORS = {
    "OpenVINOInferenceCalculator",
    "OpenVINOModelServerSessionCalculator",
    "OVMSOVCalculator",
    "PyTensorOvTensorConverterCalculator",
}


class ModelNode(NamedTuple):
    """The options of a graph node that loads a model from `models_path`.

    `task` is `text_generation`, `image_generation`, or else a kind that has no KV cache. A cache
    size is in GiB, and None where the server's default applies.
    """

    task: str
    models_path: str
    device: str
    plugin_config: Document
    cache_size: int | None = None
    pipeline_type: str = "AUTO"
    draft_models_path: str = ""
    draft_device: str = ""
    draft_cache_size: int | None = None
    offload_moe_ratio: int = 0  # the percentage of expert weights that stays on disk
    has_template_mode: bool = False


class Graph(NamedTuple):
    """`other_calculators` are the nodes whose threads and memory we cannot know."""

    nodes: list[ModelNode]
    other_calculators: list[str]


def read_graph(path: Path) -> Graph:
    """Raises ServepinError where the server could not parse what we read of the file."""
    text = read_text(path, limit=MAX_BYTES)
    try:
        return _graph(pbtxt.parse(text))
    except ValueError as error:
        cause = error.cause if isinstance(error, ServepinError) else str(error)
        raise ServepinError(
            f"{path} is not a valid graph: {cause.rstrip('.')}.", _COPY_AGAIN
        ) from None


def _graph(message: pbtxt.Message) -> Graph:
    graph = Graph([], [])
    _refuse_misspelt(message, ("node",))
    if not message.entries:
        raise ValueError("it is empty")
    for node in message.messages("node"):
        _refuse_misspelt(node, ("node_options",))
        blocks = [
            (entry.name, entry.value)
            for options in (*node.messages("node_options"), *node.messages("options"))
            for entry in options.entries
            if isinstance(entry.value, pbtxt.Message)
        ]
        found = [model for name, block in blocks if (model := _model_node(name, block))]
        graph.nodes.extend(found)
        if not found and (calculator := node.text("calculator")) not in _MODEL_FREE_CALCULATORS:
            graph.other_calculators.append(calculator or "without a name")
    return graph


def _model_node(type_name: str, options: pbtxt.Message) -> ModelNode | None:
    if "LLMCalculatorOptions" in type_name:
        task = "text_generation"
    elif "ImageGenCalculatorOptions" in type_name:
        task = "image_generation"
    elif any(entry.name.lower() == "models_path" for entry in options.entries):
        task = "other"
    else:
        return None
    _refuse_misspelt(options, _FIELDS_READ)
    fields = {name: value for name in _FIELDS_READ if (value := _scalar(options, name)) is not None}
    # Each calculator has one of the two names, and refuses the other.
    device, wrong = ("target_device", "device") if task == "other" else ("device", "target_device")
    if wrong in fields:
        raise ValueError(f"line {options.named(wrong)[0].line}: this node calls {wrong} {device}")
    if "models_path" not in fields:
        raise ValueError(f"{type_name} lacks models_path")
    try:
        plugin_config = parse_json(fields.get("plugin_config") or "{}")
        wrong_types = faults(plugin_config, "nested_plugin_config")
    except json.JSONDecodeError as error:
        wrong_types = [str(error)]
    if wrong_types:
        line = options.named("plugin_config")[0].line
        raise ValueError(
            f"line {line}: plugin_config is no JSON object of settings: {wrong_types[0]}"
        )
    return ModelNode(
        task,
        fields["models_path"],
        fields.get(device, ""),
        plugin_config,
        pbtxt.integer(fields.get("cache_size", "")),
        fields.get("pipeline_type", "AUTO"),
        fields.get("draft_models_path", ""),
        fields.get("draft_device", ""),
        pbtxt.integer(fields.get("draft_cache_size", "")),
        pbtxt.integer(fields.get("offload_moe_ratio", "")) or 0,
        bool(options.named("chat_template_mode")),
    )


def _scalar(options: pbtxt.Message, name: str) -> str | None:
    """The value of a field that may be set once, if it has the field's type."""
    entries = options.named(name)
    if not entries:
        return None
    entry = entries[-1]
    if len(entries) > 1:
        raise ValueError(f"line {entry.line}: {name} is set twice")
    if not isinstance(entry.value, str) or entry.quoted != (name in _STRINGS):
        wanted = "a string in quotes" if name in _STRINGS else "a value without quotes"
        raise ValueError(f"line {entry.line}: {name} must be {wanted}")
    if name in _NUMBERS:
        number = pbtxt.integer(entry.value)
        if number is None or not 0 <= number < 1 << 64:
            wanted = "a whole number of GiB"
            raise ValueError(
                f"line {entry.line}: {name} is {entry.value[:40]}, but must be {wanted}"
            )
    return entry.value


def _refuse_misspelt(message: pbtxt.Message, names: tuple[str, ...]) -> None:
    """A field that we do not know may be a newer server's, unless it is nearly one that we read."""
    for entry in message.entries:
        if entry.name not in names and len(entry.name) < 40:
            for meant in difflib.get_close_matches(entry.name.lower(), names, n=1, cutoff=0.9):
                raise ValueError(f"line {entry.line}: {entry.name} is no field, but {meant} is")
