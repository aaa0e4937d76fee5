"""Following the entries of a config to the models that the server would load."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections.abc import Iterator
from pathlib import Path

from servepin import FindingCode, ServepinError

from ..config import mapping, releases
from ..config.config_file import Document, check_encoding, read_config
from ..config.graphs import ModelNode, read_graph
from ..config.paths import REMOTE_PREFIXES, Paths
from .extra import MissingExtraError
from .graph_models import add_node_models
from .network import Network
from .repository import (
    candidates,
    graph_folder,
    has_versions,
    model_files,
    served_versions,
    versions,
)
from .servables import COMMAND_LINE, ModelReader, Servable, Served

_UNCHECKED_LISTS = {
    "pipeline_config_list": "the connections of pipelines",
    "custom_node_library_config_list": "the threads and memory of custom nodes",
}

NAME_REPEATED = FindingCode(
    "ovms-name-repeated",
    "Two entries have one name, and the server loads only the first. Rename or remove one.",
)
VERSION_ABSENT = FindingCode(
    "ovms-version-absent",
    "The version policy names versions that have no folder, and the server leaves them out. "
    "Add them, or change the policy.",
)
MODEL_AMBIGUOUS = FindingCode(
    "ovms-model-ambiguous",
    "A version folder has several files of one format, such as a tokenizer beside the model, "
    "and the server takes whichever the file system lists first. Keep one model there, or "
    "point `base_path` at the file.",
)
GRAPH_SETTING_IGNORED = FindingCode(
    "ovms-graph-setting-ignored",
    "A graph takes its device and `plugin_config` from its `graph.pbtxt`. The same settings "
    "in config.json or on the command line have no effect. Set them in the graph.",
)


def resolve_config(
    reader: ModelReader,
    document: Document,
    paths: Paths,
    set_in: str = "",
    *,
    idle_unloading: bool = False,
) -> Served:
    """The models of a valid config. `set_in` is COMMAND_LINE for one made from flags.

    With `idle_unloading`, each model outside the group "permanent" gets its `group`.
    """
    resolver = _Resolver(reader, idle_unloading)
    resolver.add_entries(document, paths, set_in)
    resolver.add_subconfigs()
    resolver.served.unchecked += [
        text for key, text in _UNCHECKED_LISTS.items() if document.get(key)
    ]
    return resolver.served


def resolve_task(
    reader: ModelReader, name: str, node: ModelNode, paths: Paths, *, downloads: bool
) -> Served:
    """The models of the graph that the server builds from `--task` and its flags."""
    served = Served()
    with _reporting_errors(served, name):
        add_node_models(served, reader, name, node, paths, set_in=COMMAND_LINE, downloads=downloads)
    return served


def entry_location(config: Document, paths: Paths, *, is_graph: bool = False) -> str:
    """The path at which the server looks for an entry's files.

    Without a `base_path`, a graph is in the folder of its name, but a classic model's versions
    are in the config's own folder.
    """
    if config.get("base_path"):
        return str(config["base_path"])
    with contextlib.suppress(OSError):  # a name too long to be a folder's
        named = paths.local(config["name"])
        is_graph = is_graph or bool(graph_folder(named, config.get("graph_path", "graph.pbtxt")))
    return str(config["name"]) if is_graph else "."


@contextlib.contextmanager
def _reporting_errors(served: Served, name: str) -> Iterator[None]:
    """Turn trouble with one model's files into a finding, so that the others are still checked."""
    try:
        yield
    except MissingExtraError as error:
        served.add_unreadable(name, "without the ovms extra, its files", error.fix)
    except ServepinError as error:
        served.add_broken(name, error.cause, error.fix)
    except (OSError, ValueError) as error:
        served.add_broken(name, f"Cannot read its files: {error}.", "Check the path.")


class _Resolver:
    """Collects the models of one config in `served`."""

    def __init__(self, reader: ModelReader, idle_unloading: bool) -> None:
        self._reader, self._idle_unloading = reader, idle_unloading
        self._subconfigs: list[tuple[Document, Paths, str]] = []
        self.served = Served()

    def add_subconfigs(self) -> None:
        """The server loads these after the main config, and skips a name that it already serves."""
        for document, paths, file in self._subconfigs:
            loaded = {each.name for each in self.served.servables if not each.is_graph}
            new = [e for e in document["model_config_list"] if e["config"]["name"] not in loaded]
            self.add_entries({"model_config_list": new}, paths, file)

    def add_entries(self, document: Document, paths: Paths, set_in: str) -> None:
        entries = [(entry["config"], False) for entry in document["model_config_list"]]
        entries += [(entry, True) for entry in document.get("mediapipe_config_list", ())]
        names = set()
        for config, is_graph in entries:
            if config["name"] in names:
                message = f"Two entries are named {config['name']!r}, and only the first loads."
                self.served.findings.append(
                    NAME_REPEATED.warning(message, "Rename or remove the second.")
                )
                continue
            names.add(config["name"])
            first_index = len(self.served.servables)
            with _reporting_errors(self.served, config["name"]):
                self._add_entry(config, paths, set_in, is_graph)
            group = config.get("group_name") or config["name"]
            if self._idle_unloading and group != "permanent":
                for servable in self.served.servables[first_index:]:
                    servable.group = group

    def _add_entry(self, config: Document, paths: Paths, set_in: str, is_graph: bool) -> None:
        location = entry_location(config, paths, is_graph=is_graph)
        base, graph_path = paths.local(location), config.get("graph_path", "graph.pbtxt")
        in_subconfig = set_in not in ("", COMMAND_LINE)  # the server loads no graphs from there
        if not in_subconfig and (folder := graph_folder(base, graph_path)):
            self._add_graph(config, paths.inside(location if folder == base else f"{location}/1"))
            return
        if is_graph:
            self.served.add_unreadable(config["name"], base / graph_path)
            return
        servable = self._reader.servable(config, set_in=set_in, joined_path=paths.joined(location))
        self.served.servables.append(servable)
        if location.startswith(REMOTE_PREFIXES) or not base.exists():
            self.served.add_unreadable(servable.name, location)
        elif "custom_loader_options" in config:
            fix = "Nothing, but leave memory for this model."
            self.served.add_unreadable(servable.name, "what its custom loader reads", fix)
        elif not config.get("base_path") and not has_versions(base):
            self._report_missing_base_path(servable.name, paths)
        else:
            files = self._served_files(servable, base)
            self.served.files += files.values()
            networks = {part: self._read(servable, file) for part, file in files.items()}
            servable.networks = {part: network for part, network in networks.items() if network}

    def _report_missing_base_path(self, name: str, paths: Paths) -> None:
        if not paths.local(name).is_dir():  # it may be a graph whose folder is not here
            self.served.add_unreadable(name, paths.local(name))
            return
        raise ServepinError(
            f"It has no base_path, so the server looks for its versions in {paths.base} itself. "
            "Only a graph is found by its name.",
            f'Add "base_path": {json.dumps(name)} to its entry.',
        )

    def _read(self, servable: Servable, file: Path) -> Network | None:
        new_names, findings = mapping.read_mapping(file.parent)
        self.served.findings += findings
        try:
            return self._reader.read(file).with_mapping(new_names)
        except ServepinError:
            if file.suffix == ".xml" or not self._reader.has_extension:
                raise
        fix = "Convert it to an IR, which is read without the extension."
        self.served.add_unreadable(servable.name, f"without --cpu_extension, {file}", fix)
        return None

    def _served_files(self, servable: Servable, base: Path) -> dict[str, Path]:
        if not base.is_dir():
            if not self._reader.release.has(releases.SINGLE_FILE_BASE_PATH):
                cause = f"{base} is a file, and {self._reader.release} serves only version folders."
                raise ServepinError(cause, "Put the model's own files alone in NAME/1/.")
            return {"version 1": base}
        policy = servable.config.get("model_version_policy", {})
        folders = served_versions(base, policy)
        wanted = policy.get("specific", {}).get("versions", ())
        if not folders:
            raise ServepinError(
                f"{base} has no version folder to serve; it has {list(versions(base)) or 'none'}.",
                f"Put the model's files in {base / str(next(iter(wanted), 1))}.",
            )
        if absent := sorted(set(wanted) - set(folders)):
            message = f"Model {servable.name!r} asks for versions {absent}, which {base} lacks."
            self.served.findings.append(
                VERSION_ABSENT.warning(message, "Add them, or change the policy.")
            )
        return {f"version {n}": self._model_file(servable, path) for n, path in folders.items()}

    def _model_file(self, servable: Servable, folder: Path) -> Path:
        if not folder.is_dir():
            raise ServepinError(
                f"A folder of {folder.parent} starts with the number {int(folder.name)}, so the "
                f"server opens {folder}, which does not exist.",
                "Name version folders 1, 2, 3, and give other folders names without a number.",
            )
        if not (found := candidates(folder)):
            fix = "Copy the model's files there, or remove the folder."
            raise ServepinError(f"The version folder {folder} holds no model file.", fix)
        if len(found := sorted({*found, *model_files(folder)})) > 1:
            names = ", ".join(path.name for path in found)
            message = f"Model {servable.name!r}: the server may load any of {names} in {folder}."
            fix = "Keep one model in that folder, or set base_path to the file (OVMS 2026.3)."
            self.served.findings.append(MODEL_AMBIGUOUS.error(message, fix))
        return model_files(folder)[0]

    def _add_graph(self, config: Document, paths: Paths) -> None:
        name, served = config["name"], self.served
        graph_path = config.get("graph_path", "graph.pbtxt")
        file = paths.local(graph_path)
        if ignored := [key for key in ("target_device", "plugin_config") if key in config]:
            message = f"{name!r} is a graph, so its {' and '.join(ignored)} has no effect."
            served.findings.append(GRAPH_SETTING_IGNORED.warning(message, f"Move it to {file}."))
        served.files.append(file)
        graph = read_graph(file)
        served.findings += check_encoding(file)
        served.unchecked.append(f"the streams and other options of the graph {name!r}")
        served.unchecked += [
            f"the calculator {each} in {name!r}" for each in graph.other_calculators
        ]
        beside_graph = paths.inside(posixpath.dirname(graph_path))
        for node in graph.nodes:
            add_node_models(served, self._reader, name, node, beside_graph, set_in=str(file))
        self._find_subconfig(config.get("subconfig", "subconfig.json"), paths)

    def _find_subconfig(self, name: str, paths: Paths) -> None:
        # The server falls back to config.json, and passes over one that is an LLM's own.
        is_fallback = not paths.local(name).is_file()
        name = "config.json" if is_fallback else name
        if not (file := paths.local(name)).is_file():
            return
        document, findings = read_config(file, self._reader.release)
        if not is_fallback:
            self.served.files.append(file)
            self.served.findings += [*findings, *check_encoding(file)]
        if document:
            self._subconfigs.append((document, paths.inside(posixpath.dirname(name)), str(file)))
