"""model-config.yaml: the `servepin:` block, and TorchServe's keys that affect placement."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from servepin import Finding, FindingCode, Options

SOURCE = "the servepin block of model-config.yaml"
OWN_KEYS = ("allocator",)
ALLOCATORS = ("jemalloc", "tcmalloc")
# From `servepin run` to the workers: a JSON object of model names and their worker counts.
WORKER_COUNTS_VARIABLE = "SERVEPIN_TORCHSERVE_WORKERS"
_BLOCK_KEYS = frozenset((*Options._fields, *OWN_KEYS))
_INDENT_FIX = "Write `servepin:` at the left margin, and each option below it, as in `  cores: 2`."
BLOCK_MISPLACED = FindingCode(
    "torchserve-block-misplaced",
    "servepin reads only a top-level key `servepin:` of model-config.yaml, with its options "
    "indented below it. This file has options that look meant for servepin somewhere else, so "
    "they have no effect.",
)


class ModelConfig(NamedTuple):
    """What a model-config.yaml says about placement.

    `block` holds the options under `servepin:`, and `faults` what is wrong with that block.
    `workers` is the count that TorchServe takes from the file, if it takes one. `processes` is
    how many processes torchrun starts for each worker, with `torchrun_threads` threads each.
    """

    block: Mapping[Any, object]
    allocator: str | None
    workers: int | None
    faults: list[Finding]
    cpu_only: bool
    processes: int
    torchrun_threads: int | None


def read_model_config(config: object, environ: Mapping[str, str]) -> ModelConfig:
    """`config` is the whole file, as YAML loads it."""
    config = config if isinstance(config, Mapping) else {}
    block, faults = _value(config, "servepin"), list(_misplaced_blocks(config))
    if not isinstance(block, Mapping):
        if block is not None:
            message = "`servepin:` in model-config.yaml must hold keys with values."
            faults.append(Finding("option-invalid", "error", message, _INDENT_FIX))
        block = {}
    allocator = _allocator_name(block, environ)
    if allocator not in (*ALLOCATORS, "default"):
        message = f"'allocator' cannot be {allocator[:60]!r}."
        fix = "Give jemalloc, tcmalloc or default."
        faults.append(Finding("option-invalid", "error", message, fix))
    return ModelConfig(
        block,
        allocator if allocator in ALLOCATORS else None,
        _worker_count(config),
        faults,
        _word(config, "deviceType") == "cpu",
        *_torchrun(config),
    )


def _allocator_name(block: Mapping[Any, object], environ: Mapping[str, str]) -> str:
    chosen = _value(block, "allocator")
    if chosen is None:
        chosen = environ.get("SERVEPIN_ALLOCATOR", "").strip() or "default"
    if chosen is False:  # YAML reads `off` so
        return "default"
    return chosen.strip().lower() if isinstance(chosen, str) else type(chosen).__name__


def _worker_count(config: Mapping[Any, object]) -> int | None:
    """TorchServe takes minWorkers only beside a maxWorkers that is at least as large."""
    least, most = _integer(config, "minWorkers"), _integer(config, "maxWorkers")
    if least is None or most is None or most < max(1, least):
        return None
    return max(1, least)


def ignored_worker_count(config: Mapping[Any, object]) -> str | None:
    """The key that asks for a worker count, if TorchServe takes no count from this file."""
    if _worker_count(config) is not None:
        return None
    return next((str(key) for key in config if squashed(key) == "minworkers"), None)


def _torchrun(config: Mapping[Any, object]) -> tuple[int, int | None]:
    torchrun = config.get("torchrun")
    if _word(config, "parallelType") not in ("pp", "tp", "pptp") or not isinstance(torchrun, dict):
        return 1, None
    processes = _integer(torchrun, "nproc-per-node") or 1
    return max(1, processes), max(1, _integer(torchrun, "OMP_NUMBER_THREADS") or 1)


def _misplaced_blocks(config: Mapping[Any, object]) -> Iterator[Finding]:
    has_block = any(_plain(key) == "servepin" for key in config)
    if has_block and not _value(config, "servepin") and (keys := _option_keys(config)):
        message = f"In model-config.yaml, `{keys[0]}:` is not indented below `servepin:`."
        yield BLOCK_MISPLACED.error(f"{message} It is ignored.", _INDENT_FIX)
    for path, value in _mappings_within(config):
        if not _option_keys(value):
            continue
        if len(path) > 1 and squashed(path[-1]) == "servepin":
            message = f"In model-config.yaml, `{path[-1]}:` is inside `{path[-2][:60]}:`."
            yield BLOCK_MISPLACED.error(f"{message} It is ignored.", _INDENT_FIX)
        elif len(path) == 1 and _plain(path[0]) != "servepin" and _resembles_servepin(path[0]):
            message = f"model-config.yaml has `{path[0]}:` for `servepin:`. It is ignored."
            yield BLOCK_MISPLACED.error(message, _INDENT_FIX)


def _mappings_within(
    config: Mapping[Any, object],
) -> Iterator[tuple[tuple[str, ...], Mapping[Any, object]]]:
    """Each nested mapping with its last two keys. A YAML alias is followed once."""
    waiting: deque[tuple[tuple[str, ...], Mapping[Any, object]]] = deque([((), config)])
    seen = {id(config), id(_value(config, "servepin"))}
    while waiting:
        path, mapping = waiting.popleft()
        for key, value in mapping.items():
            if isinstance(value, Mapping) and id(value) not in seen:
                seen.add(id(value))
                waiting.append(((*path[-1:], str(key)), value))
                yield waiting[-1]


def _resembles_servepin(key: str) -> bool:
    from difflib import SequenceMatcher

    return len(key) < 20 and SequenceMatcher(None, squashed(key), "servepin").ratio() >= 0.85


def _option_keys(mapping: Mapping[Any, object]) -> list[str]:
    return [key for key in map(_plain, mapping) if key in _BLOCK_KEYS]


def squashed(key: object) -> str:
    """A key without its letter case and punctuation, to recognise other spellings of it.

    >>> squashed("min_Workers")
    'minworkers'
    """
    return re.sub("[^a-z0-9]", "", str(key).lower())


def _plain(key: object) -> str:
    return str(key).strip().lower()


def _value(mapping: Mapping[Any, object], name: str) -> object:
    return next((value for key, value in mapping.items() if _plain(key) == name), None)


def _word(mapping: Mapping[Any, object], key: str) -> str:
    value = mapping.get(key)
    return value.lower() if isinstance(value, str) else ""


def _integer(mapping: Mapping[Any, object], key: str) -> int | None:
    """The value, if Java reads it as an Integer."""
    value = mapping.get(key)
    return value if type(value) is int and abs(value) < 2**31 else None
