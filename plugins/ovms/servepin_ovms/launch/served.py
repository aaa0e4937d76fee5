"""What an `ovms` command serves: a config file, one model or graph, or a generative task."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from servepin import Finding
from servepin.hooks import Launch

from ..config import releases
from ..config.config_file import (
    CONFIG_INVALID,
    check_encoding,
    check_structure,
    parse_json,
    read_config,
)
from ..config.graphs import ModelNode
from ..config.paths import Paths
from ..config.releases import Release
from ..config.validation import faults
from ..models.repository import graph_folder, has_versions
from ..models.resolver import resolve_config, resolve_task
from ..models.servables import COMMAND_LINE, ModelReader, Served
from .flags import (
    MODEL_FLAGS,
    PROPERTY_FLAGS,
    TASK_FLAGS,
    Flags,
    find_model_flags,
    number,
    refused,
)

TASKS = (
    "text_generation",
    "embeddings",
    "rerank",
    "image_generation",
    "text2speech",
    "speech2text",
)
_OLD_DEFAULT_CACHE_GIB = 10
_QUOTE_JSON = 'Give an object of strings, quoted for the shell: \'{"KEY": "value"}\'.'


def read_served(launch: Launch, flags: Flags, reader: ModelReader) -> Served:
    """The command's models, and the findings that keep the server from finding them."""
    if "config_path" in flags:
        return _from_config_file(launch, flags, reader)
    if "source_model" not in flags and not (flags.get("model_name") and flags.get("model_path")):
        fix = "Add --config_path, --source_model, or --model_name with --model_path."
        return _nothing(refused("it has no model", fix))
    try:
        plugin_config = parse_json(flags.get("plugin_config") or "{}")
    except ValueError as error:
        return _nothing(refused(f"--plugin_config is not valid JSON: {error}", _QUOTE_JSON))
    if wrong := faults(plugin_config, "nested_plugin_config"):
        return _nothing(CONFIG_INVALID.error(f"In --plugin_config, {wrong[0]}.", _QUOTE_JSON))
    paths = Paths(launch.cwd, find_absolute=launch.local_path)
    if "task" in flags or "source_model" in flags or _infers_task(flags, paths, reader.release):
        return _from_task(launch, flags, reader, paths, plugin_config)
    if _is_graph_folder(paths.local(flags["model_path"])):
        return _from_graph_folder(flags, reader, paths, plugin_config)
    return _from_model_flags(flags, reader, paths, plugin_config)


def _nothing(*findings: Finding) -> Served:
    return Served(
        findings=list(findings), unchecked=["the models, which the server would not reach"]
    )


def _is_graph_folder(folder: Path) -> bool:
    return os.path.isdir(folder) and graph_folder(folder) is not None


def _from_config_file(launch: Launch, flags: Flags, reader: ModelReader) -> Served:
    typed = flags["config_path"]
    path = launch.local_path(typed)
    document, findings = read_config(path, reader.release)
    findings += check_encoding(path)
    if reader.release.has(releases.CONFIG_EXCLUDES_ALL_MODEL_FLAGS):
        excluded = find_model_flags(flags, reader.release)
    else:
        excluded = [n for n in filter(flags.get, MODEL_FLAGS) if (n, flags[n]) != ("nireq", "0")]
    for name in (*filter(flags.get, ("model_name", "model_path", "source_model")), *excluded):
        fix = f"Remove --{name}, and set it in the config file."
        findings.append(refused(f"--{name} excludes --config_path", fix))
    if document is None:
        return _nothing(*findings)
    if document.get("monitoring", {}).get("metrics", {}).get("enable") and not number(
        flags, "rest_port"
    ):
        findings.append(
            refused("its config turns on metrics, which need a REST port", "Add --rest_port 8000.")
        )
    # A bare --container-path stands for the config's folder, unless the config is inside it too.
    mounted = path.parent if path == launch.cwd / typed else launch.cwd
    paths = Paths(path.parent, posixpath.dirname(typed), lambda p: launch.local_path(p, mounted))
    idle_unloading = number(flags, "idle_unload_timeout_seconds") > 0
    served = resolve_config(reader, document, paths, idle_unloading=idle_unloading)
    served.findings[:0] = findings
    return served


def _from_model_flags(
    flags: Flags, reader: ModelReader, paths: Paths, plugin_config: dict[str, Any]
) -> Served:
    config: dict[str, Any] = {"name": flags["model_name"], "base_path": flags["model_path"]}
    for name in filter(flags.get, (*MODEL_FLAGS, "layout")):
        text = flags[name].strip()
        try:
            config[name] = parse_json(text) if text.startswith("{") or name == "nireq" else text
        except ValueError as error:
            return _nothing(refused(f"--{name} is not valid JSON: {error}", _QUOTE_JSON))
    config["plugin_config"] = {}  # already validated: the flag allows nesting, and a file does not
    document = {"model_config_list": [{"config": config}]}
    if invalid := check_structure(document, "the model's flags", reader.release):
        return _nothing(*invalid)
    config["plugin_config"] = plugin_config
    served = resolve_config(reader, document, paths, COMMAND_LINE)
    if any(servable.networks for servable in served.servables):
        for name in filter(flags.__contains__, TASK_FLAGS):
            cause = (
                f"--{name} is for a generative model, and {flags['model_path']} is a classic one"
            )
            served.findings.append(refused(cause, f"Remove --{name}."))
    return served


def _from_graph_folder(
    flags: Flags, reader: ModelReader, paths: Paths, plugin_config: dict[str, Any]
) -> Served:
    release, folder = reader.release, flags["model_path"]
    if not release.has(releases.GRAPH_FOLDER_FLAG):
        fix = "List the graph in a config's mediapipe_config_list, and pass --config_path."
        return _nothing(refused(f"{release} cannot serve a graph from --model_path", fix))
    config: dict[str, Any] = {"name": flags["model_name"], "base_path": folder}
    accepted = ["plugin_config"] if release.has(releases.PLUGIN_CONFIG_WITH_GRAPH) else []
    if plugin_config and accepted:
        config["plugin_config"] = plugin_config
    served = resolve_config(reader, {"model_config_list": [{"config": config}]}, paths)
    for name in (*find_model_flags(flags, release), *filter(flags.get, TASK_FLAGS)):
        if name not in accepted:
            fix = f"Remove --{name}, and set it in the folder's graph.pbtxt or subconfig.json."
            served.findings.append(refused(f"{folder} holds a graph, which takes no --{name}", fix))
    return served


def _infers_task(flags: Flags, paths: Paths, release: Release) -> bool:
    """Whether the server takes `--model_path` for an exported generative model by itself."""
    folder = paths.local(flags["model_path"])
    has_task_flags = any(name in flags for name in TASK_FLAGS)
    if not release.has(releases.INFERS_TASK):
        return False
    if not os.path.isdir(folder):  # it is not here, but only a task would take these flags
        return has_task_flags or len(flags.get("target_device", "").split()) == 3
    if not any((folder / name).exists() for name in ("config.json", "model_index.json")):
        return False
    if (folder / "graph.pbtxt").exists():
        return has_task_flags
    # Version folders mean a classic model, which any release before 2026.3 serves as such.
    return release.certain or not has_versions(folder)


def _from_task(
    launch: Launch, flags: Flags, reader: ModelReader, paths: Paths, plugin_config: dict[str, Any]
) -> Served:
    source = flags.get("source_model")
    repository = flags.get("model_repository_path") or launch.env.get("OVMS_MODEL_REPOSITORY_PATH")
    if source and not repository:
        cause = "--source_model needs a folder to download to"
        return _nothing(refused(cause, "Add --model_repository_path models."))
    location = flags.get("model_path") or f"{repository}/{source}"
    is_diffusion = os.path.exists(paths.local(location) / "model_index.json")
    device = flags.get("target_device", "")
    task = flags.get("task") or (
        "image_generation" if is_diffusion or " " in device else "inferred"
    )
    cache_size = number(flags, "cache_size")
    if task == "text_generation" and not reader.release.has(releases.CACHE_GROWS_BY_DEFAULT):
        cache_size = cache_size if "cache_size" in flags else _OLD_DEFAULT_CACHE_GIB
    node = ModelNode(
        task,
        flags.get("gguf_filename") or ".",
        device,
        plugin_config,
        cache_size,
        flags.get("pipeline_type", "AUTO"),
        draft_models_path=flags.get("draft_model_path")
        or flags.get("draft_source_model", "").replace("/", "-"),
        draft_device=flags.get("draft_device", ""),
        offload_moe_ratio=number(flags, "offload_moe_ratio"),
    )
    name = flags.get("model_name") or source or location
    served = resolve_task(reader, name, node, paths.inside(location), downloads=bool(source))
    for servable in served.servables:
        servable.flag_properties = {
            key: flags[f] for f, key in PROPERTY_FLAGS.items() if f in flags
        }
    served.findings += _check_task_flags(flags, reader.release, plugin_config)
    if "task" not in flags:
        served.unchecked.append(f"whether the server can infer the task of {name!r}")
    return served


def _check_task_flags(
    flags: Flags, release: Release, plugin_config: dict[str, Any]
) -> Iterator[Finding]:
    if "source_model" in flags and not release.has(releases.SOURCE_MODEL_FLAG):
        yield refused(f"{release} has no --source_model", "Use OVMS 2025.2 or later.")
    elif "source_model" not in flags and not release.has(releases.TASK_WITH_MODEL_PATH):
        cause = f"{release} takes --task only with --source_model"
        yield refused(cause, "Use OVMS 2026.2 or later, or put a graph.pbtxt in the folder.")
    if flags.get("task", TASKS[0]) not in TASKS and release.version <= releases.NEWEST_KNOWN:
        yield refused(f"--task is {flags['task'][:40]!r}", f"Give one of {', '.join(TASKS)}.")
    accepted = ["target_device"]
    accepted += ["plugin_config"] if release.has(releases.PLUGIN_CONFIG_WITH_GRAPH) else []
    for name in find_model_flags(flags, release):
        if name not in accepted:
            yield refused(f"a generative task takes no --{name}", f"Remove --{name}.")
    if "draft_model_path" in flags and "draft_source_model" in flags:
        yield refused("--draft_model_path excludes --draft_source_model", "Remove one of them.")
    for name, key in PROPERTY_FLAGS.items():
        if key in plugin_config and flags.get(name, "1") != "1":
            yield refused(f"both --{name} and --plugin_config set {key}", f"Remove --{name}.")
