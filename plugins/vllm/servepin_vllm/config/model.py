"""What a model's files say of its shape and its size."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from servepin import ServepinError, read_text

from .architectures import DECODERS, ENCODERS
from .config_file import Locate
from .hub import find_model

# Each number has several names in config.json, and the first one present counts.
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_KV_HEADS = (
    "n_head_kv",
    "num_kv_heads",
    "num_key_value_heads",
    "multi_query_group_num",
    "num_attention_groups",
)
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HIDDEN_SIZE = ("hidden_size", "n_embd", "d_model")
_CONTEXT = ("model_max_length", "max_position_embeddings", "n_positions", "max_seq_len")
# The widths of the feed-forward layers, all of which are split over the ranks.
_INTERMEDIATE = (
    "intermediate_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "ffn_dim",
    "n_inner",
)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".gguf")  # vLLM loads the first kind it finds
_BYTES_OF = {"float32": 4, "float": 4, "float16": 2, "bfloat16": 2}
_GROUPED_METHODS = ("awq", "gptq", "compressed-tensors")
_CPU_KERNEL_ALIGNMENT = 32  # of a quantized layer's input, in each rank


class Model(NamedTuple):
    """A model as vLLM would load it. Zero stands for unknown.

    `file_bytes` is the size of the weight files, and `weights` their size once loaded. A
    quantized model has one scale for each `group_size` inputs of a layer. `context` is the
    longest sequence in tokens, and `value_bytes` the size of a number in the KV cache.
    `split_doubt` says why these numbers may not tell all that limits the parallel sizes.
    """

    name: str = ""
    architecture: str = ""
    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    layers: int = 0
    intermediate: tuple[int, ...] = ()
    vocabulary: int = 0
    group_size: int = 0
    context: int = 0
    value_bytes: int = 2
    file_bytes: int = 0
    weights: int = 0
    split_doubt: str | None = None
    misencoded: Path | None = None

    @property
    def allows_pipeline(self) -> bool | None:
        """Whether vLLM can run it with pipeline parallelism, or None if we do not know."""
        if self.architecture in DECODERS:
            return True
        return False if self.architecture in ENCODERS else None

    def indivisible_heads(self, tp: int) -> str | None:
        """The heads that cannot be split over `tp` ranks, if any."""
        if self.heads % tp:
            return f"{self.heads} attention heads"
        if self.kv_heads % tp and tp % self.kv_heads:
            return f"{self.kv_heads} key-value heads"
        return None

    def indivisible_width(self, tp: int) -> str | None:
        """The layer width that cannot be split over `tp` ranks, if any."""
        for size in self.intermediate:
            if size % tp:
                return f"intermediate size of {size}"
        if (padded := -(-self.vocabulary // 64) * 64) % tp:
            return f"vocabulary of {padded} (padded)"
        return None

    def indivisible_groups(self, tp: int) -> str | None:
        """The quantized layer in which `tp` ranks would cut through a group, if any."""
        if tp == 1 or not self.group_size:
            return None
        for size in (self.heads * self.head_size, *self.intermediate):
            if size % (tp * self.group_size) or size % (tp * _CPU_KERNEL_ALIGNMENT):
                return f"{size} inputs, quantized in groups of {self.group_size},"
        return None

    def cache_bytes_per_token(self, tp: int, pp: int) -> int:
        """One rank's KV cache for a token, at most: a sliding window needs less."""
        if self.architecture in ENCODERS:
            return 0
        heads = max(1, (self.kv_heads or self.heads) // tp)
        return 2 * -(-self.layers // pp) * heads * self.head_size * self.value_bytes


def read_model(flags: Mapping[str, Any], env: Mapping[str, str], locate: Locate) -> Model:
    """The model that the flags name, from the files that are on this machine already."""

    def folders(name: str) -> list[Path]:
        revision = flags.get("revision", "main")
        return find_model(name, revision, flags.get("download_dir"), env, locate)

    name, dtype = flags.get("model", ""), flags.get("dtype", "auto")
    configs = [folder / "config.json" for folder in folders(flags.get("config_path", name))]
    path = next(filter(os.path.isfile, configs), None)
    overrides = _overrides(flags.get("overrides", "{}"))
    outer = {**(_read_json(path) if path else {}), **(overrides or {})}
    config = {**outer, **_mapping(outer.get("text_config"))}
    one_kv_head = config.get("multi_query") and not config.get("new_decoder_architecture")
    heads = _number(config, _HEADS)
    file_bytes = max(map(_weight_file_bytes, folders(name)), default=0)
    architectures = outer.get("architectures")
    model = Model(
        name,
        str(architectures[0]) if isinstance(architectures, list) and architectures else "",
        heads=heads,
        kv_heads=1 if one_kv_head else _number(config, _KV_HEADS),
        head_size=_number(config, ["head_dim"]) or _number(config, _HIDDEN_SIZE) // (heads or 1),
        layers=_number(config, _LAYERS),
        intermediate=tuple(filter(None, (_number(config, [key]) for key in _INTERMEDIATE))),
        vocabulary=_number(config, ["vocab_size"]),
        group_size=_group_size(_mapping(config.get("quantization_config"))),
        context=flags.get("context") or _context(config),
        value_bytes=_BYTES_OF.get(dtype, 2),
        file_bytes=file_bytes,
        weights=int(file_bytes * _growth(config, dtype)),
        misencoded=path if path and not _is_plain_utf8(path) else None,
    )
    if overrides is None:
        return model._replace(split_doubt="--hf-overrides changes the model in a way not read here")
    return model._replace(split_doubt=_split_doubt(model, config, flags))


def _split_doubt(model: Model, config: Mapping[str, Any], flags: Mapping[str, Any]) -> str | None:
    if not model.heads:
        return "the model's config.json is not found, or names no attention heads"
    if model.architecture and model.allows_pipeline is None:
        return f"servepin does not know the architecture {model.architecture[:60]}"
    if "speculative" in flags:
        return "the draft model of --speculative-config is not read"
    quantized = config.get("quantization_config") or "quantization" in flags
    if quantized and not (model.group_size and model.head_size and model.intermediate):
        return "servepin does not know how this model's quantized weights are split"
    return None


def _group_size(quantization: Mapping[str, Any]) -> int:
    """The group size of weights that are all quantized alike, in a format that we know."""
    skipped = quantization.get("modules_to_not_convert") or quantization.get("ignore") or []
    if (
        str(quantization.get("quant_method")).lower() not in _GROUPED_METHODS
        or skipped not in ([], ["lm_head"])
        or quantization.get("dynamic")
    ):
        return 0
    schemes = _mapping(quantization.get("config_groups")).values()
    weights = [_mapping(_mapping(scheme).get("weights")) for scheme in schemes]
    keys = ["q_group_size", "group_size"]
    sizes = {_number(each, keys) for each in weights} or {_number(quantization, keys)}
    return sizes.pop() if len(sizes) == 1 else 0


def _context(config: Mapping[str, Any]) -> int:
    """The longest sequence that vLLM would allow by default. Some RoPE scalings lengthen it."""
    tokens = _number(config, _CONTEXT)
    rope = _mapping(config.get("rope_parameters") or config.get("rope_scaling"))
    kind, factor = rope.get("rope_type") or rope.get("type"), rope.get("factor")
    if kind not in ("linear", "dynamic", "yarn") or not isinstance(factor, (int, float)):
        return tokens
    original = _number(rope, ["original_max_position_embeddings"]) if kind == "yarn" else 0
    return max(tokens, int((original or tokens) * factor)) if 0 < factor < 1 << 20 else tokens


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(config: Mapping[str, Any], keys: Iterable[str]) -> int:
    values = (config.get(key) for key in keys)
    return next((value for value in values if type(value) is int and 0 < value < 1 << 40), 0)


def _overrides(text: str) -> dict[str, Any] | None:
    try:
        return _mapping(json.loads(text))
    except (ValueError, RecursionError):
        return None


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path, limit=64 << 20)
    try:
        return _mapping(json.loads(text))
    except (ValueError, RecursionError) as error:
        fix = "Correct the file, or download the model again."
        raise ServepinError(f"{path} is not valid JSON: {error}.", fix) from None


def _is_plain_utf8(path: Path) -> bool:
    """Whether the file reads as vLLM opens it: as UTF-8, with no byte order mark."""
    try:
        json.loads(path.read_text(encoding="utf-8"))
    except ValueError:
        return False
    return True


def _weight_file_bytes(place: Path) -> int:
    if os.path.isfile(place):
        return place.stat().st_size
    for suffix in _WEIGHT_SUFFIXES:
        files = list(filter(os.path.isfile, place.glob(f"*{suffix}")))
        # Some folders hold the weights twice, and the index names the copy that is loaded.
        for index in filter(os.path.isfile, place.glob(f"*{suffix}.index.json")):
            listed = set(map(str, _mapping(_read_json(index).get("weight_map")).values()))
            present = [file for file in files if file.name in listed]
            if present and not all(os.path.isfile(place / name) for name in listed):
                return 0  # an unfinished download, whose size would mislead
            files = present or files
        if files := [file for file in files if not file.name.startswith("optimizer")]:
            return sum(file.stat().st_size for file in files)
    return 0


def _growth(config: Mapping[str, Any], dtype: str) -> float:
    """Loaded size over stored size. Unless told otherwise, vLLM loads 16 bits a weight."""
    stored = _BYTES_OF.get(str(config.get("dtype") or config.get("torch_dtype")))
    if not stored or "quantization_config" in config:
        return 1
    return _BYTES_OF.get(dtype, 2) / stored
