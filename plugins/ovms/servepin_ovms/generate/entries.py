"""Merging a repository's models and the user's flags into a config, and keeping all else."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from servepin import Finding, FindingCode, ServepinError

from ..config.config_file import Document, list_entries
from ..config.devices import Target, parse_target
from ..config.properties import HINT, PINNING, STREAMS, THREADS, takes_key
from ..models.repository import RepositoryModel, candidates, model_files, served_versions
from ..models.resolver import GRAPH_SETTING_IGNORED, entry_location
from ..models.servables import Servable
from .mount import Mount
from .settings import Settings

_ENTRY_KEYS = {
    "device": "target_device",
    "shape": "shape",
    "batch_size": "batch_size",
    "versions": "model_version_policy",
}

SINGLE_FILE_PATH = FindingCode(
    "ovms-single-file-path",
    "The model has no version folder of its own, so `base_path` names its file. That needs OVMS "
    "2026.3 or later. For an older server, put the model's files alone in `NAME/1/`.",
)
PATH_CHANGED = FindingCode(
    "ovms-path-changed",
    "An update replaced a `base_path` that does not exist here. If that was the path inside a "
    "container, run the update again with `--container-path`.",
)


class Entries:
    """A config that is being built.

    `document` is the result, `chosen` has the flags that apply to each entry, and `ours` names
    the entries that serve the repository's models. `folder` is where the config will be.
    """

    def __init__(self, old: Document | None, mount: Mount, folder: Path) -> None:
        self.document: Document = copy.deepcopy(old) if old else {"model_config_list": []}
        self.chosen: dict[str, dict[str, Any]] = {}
        self.ours: set[str] = set()
        self.findings: list[Finding] = []
        self._mount = mount
        self.paths = mount.paths(folder)

    def merge(self, repository: Sequence[RepositoryModel], settings: Settings) -> None:
        matched = list(self._match_entries(repository))
        self.ours = {config["name"] for _, config in matched}
        graphs = {config["name"] for found, config in matched if found.is_graph}
        graphs |= {graph["name"] for graph in self.document.get("mediapipe_config_list", ())}
        settings.require_known({config["name"] for config in self._configs()})
        for config in self._configs():
            name = config["name"]
            self.chosen[name] = settings.of(name, general=name in self.ours)
            if name not in graphs:
                _apply(config, self.chosen[name])
        for found, config in matched:
            self._set_path(config, found.path if found.is_graph else self._base(found, config))

    def use_mapped_names(self, servables: Sequence[Servable]) -> None:
        """Key each `--shape` as the server needs it: by the names in mapping_config.json."""
        for servable in servables:
            shape = self.chosen.get(servable.name, {}).get("shape")
            if isinstance(shape, dict) and servable.networks and not servable.set_in:
                new_names = list(servable.networks.values())[-1].new_names
                servable.config["shape"] = {
                    name if name in new_names.values() else new_names.get(name, name): text
                    for name, text in shape.items()
                }

    def check_graph_flags(self, servables: Sequence[Servable]) -> Iterator[Finding]:
        """Warn of flags for a graph, whose own file we never change."""
        for servable in servables:
            chosen = self.chosen.get(servable.name, {})
            lost = [flag for flag in chosen if flag != "weight" and chosen[flag] != servable.device]
            if servable.is_graph and lost:
                flags = ", ".join(f"--{flag.replace('_', '-')}" for flag in lost)
                message = (
                    f"{servable.name!r} is a graph, so {flags} has no effect on it. It is checked "
                    f"as its graph says, on {servable.device}."
                )
                fix = f"Set it in {servable.set_in}."
                yield GRAPH_SETTING_IGNORED.warning(message, fix)

    def _configs(self) -> list[Document]:
        return list_entries(self.document)

    def _match_entries(
        self, repository: Sequence[RepositoryModel]
    ) -> Iterator[tuple[RepositoryModel, Document]]:
        """For each model: the entries that serve it, else the one of its name, else a new one."""
        paths = {found.path for found in repository}
        serving: dict[Path, list[Document]] = {}
        named: dict[str, Document] = {}
        for config in self._configs():
            location = self._location(config)
            if location not in paths and os.path.isfile(location):
                location = location.parent.parent  # a version's file stands for it: see `_base`
            if location in paths:
                serving.setdefault(location, []).append(config)
            else:
                named.setdefault(config["name"], config)
        for found in repository:
            if found.path in serving:
                yield from ((found, config) for config in serving[found.path])
            else:
                yield found, named.pop(found.name) if found.name in named else self._new(found)

    def _new(self, found: RepositoryModel) -> Document:
        if not found.name.isprintable():
            cause = f"The name of {os.fspath(found.path)!r} cannot be a model's name."
            raise ServepinError(cause, "Rename it with printable UTF-8 characters.")
        config = {"name": found.name, "base_path": self._mount.served(found.path)}
        if found.is_graph:
            self.document.setdefault("mediapipe_config_list", []).append(config)
        else:
            config["target_device"] = "CPU"
            self.document["model_config_list"].append({"config": config})
        return config

    def _location(self, config: Document) -> Path:
        is_graph = any(config is graph for graph in self.document.get("mediapipe_config_list", ()))
        text = entry_location(config, self.paths, is_graph=is_graph).replace("\0", "")
        return Path(os.path.abspath(self.paths.local(text)))

    def _base(self, found: RepositoryModel, config: Document) -> Path:
        """The model's folder, or its file where the server could take a tokenizer for it."""
        path = found.path
        if path.is_dir():
            served = list(served_versions(path, config.get("model_version_policy", {})).values())
            if len(served) != 1 or not served[0].is_dir():
                return path
            files = model_files(served[0])
            if len(files) != 1 or files == candidates(served[0]):
                return path
            path = files[0]
        self.findings.append(
            SINGLE_FILE_PATH.warning(
                f"Model {config['name']!r} has no version folder to itself, without a tokenizer "
                f"or another model. So base_path names {path}, which OVMS 2026.3 or later serves "
                "as version 1.",
                "For an older server, put the model's own files alone in NAME/1/. To serve an "
                "LLM's text API, add a graph.pbtxt.",
            )
        )
        return path

    def _set_path(self, config: Document, path: Path) -> None:
        """Point the entry at `path`. A path that leads there stays, unless the mount is new."""
        old, new = config.get("base_path", ""), self._mount.served(path)
        remounted = self._mount.there and os.path.isabs(old) and Path(old) != Path(new)
        if self._location(config) != path or remounted:
            if not os.path.exists(self._location(config)):
                message = f"The base_path of {config['name']!r} changes from {old} to {new}."
                fix = "If the server sees the repository elsewhere, pass --container-path."
                self.findings.append(PATH_CHANGED.warning(message, fix))
            config["base_path"] = new


def _apply(config: Document, chosen: Mapping[str, Any]) -> None:
    passed = dict(config.get("plugin_config", {}))
    if chosen.get("device", config.get("target_device")) != config.get("target_device"):
        _drop_cpu_counts(config, passed, chosen["device"])
    config.update({key: chosen[flag] for flag, key in _ENTRY_KEYS.items() if flag in chosen})
    if "hint" in chosen:
        passed[HINT] = chosen["hint"]
    passed.update(chosen.get("plugin_config", {}))
    if passed or "plugin_config" in config:
        config["plugin_config"] = passed


def _drop_cpu_counts(config: Document, passed: Document, device: str) -> None:
    """Remove the counts that were planned for the CPU from a model that moves to `device`."""
    target = parse_target(device) or Target("", ())
    if THREADS in passed and target.devices != ("CPU",):
        if str(config.get("nireq")) == str(passed.pop(STREAMS, "")):
            del config["nireq"]
        if not takes_key(target, THREADS):
            del passed[THREADS]
            passed.pop(PINNING, None)
