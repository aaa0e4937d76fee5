"""The models in a command's repositories, with the defaults that Triton would give them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError, pbtxt
from servepin.hooks import Launch

from ..config.backends import backend_of, served_versions, version_folders
from ..config.command_line import CommandLine
from ..config.model_config import (
    InstanceGroup,
    config_file,
    groups_of,
    parameters_of,
    read_config,
)
from .gpus import usable_gpus

_IMPORT = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(?:from|import)[ \t]+([\w., \t]+)", re.MULTILINE)
_TWO_CPU_INSTANCES_BY_DEFAULT = ("onnxruntime", "tensorflow")


class Model(NamedTuple):
    """A folder of a repository.

    `versions` are the folders that Triton serves, and each group's `instances` count all of
    them. `imports` are the packages that the Python files of the newest one import.
    """

    name: str
    folder: Path
    file: Path
    config: pbtxt.Message
    backend: str
    versions: list[Path]
    groups: list[InstanceGroup]
    imports: frozenset[str]

    @property
    def parameters(self) -> dict[str, str]:
        return parameters_of(self.config)

    @property
    def is_native(self) -> bool:
        """Whether it runs inside the server's own process, and not in a Python process."""
        return self.backend != "python" and not self.config.text("runtime").endswith(".py")

    @property
    def imports_servepin(self) -> bool:
        """Whether it has a Python model that asks for its own placement, even one never run."""
        has_script = not self.is_native or any((v / "model.py").exists() for v in self.versions)
        return has_script and not self.imports.isdisjoint({"servepin", "servepin_triton"})

    @property
    def steps(self) -> list[str]:
        """The models that an ensemble calls."""
        steps = self.config.message("ensemble_scheduling").messages("step")
        return [step.text("model_name") for step in steps]


class Repository:
    """All that the command's --model-repository flags name.

    `remote` are the paths in cloud storage. `unreadable_paths` and `unreadable_models` give the
    cause for each repository and each model folder that could not be read.
    """

    def __init__(self, launch: Launch, command: CommandLine) -> None:
        self._command = command
        self.gpus = usable_gpus(launch)
        self.models: list[Model] = []
        self.remote = [path for path in command.repositories if "://" in path]
        self.unreadable_paths: dict[str, str] = {}
        self.unreadable_models: dict[Path, str] = {}
        for path in command.repositories:
            if path not in self.remote:
                self._read(path, launch.local_path(path))
        self._loaded_by_name = self.with_steps(command.startup_models)

    @property
    def all_folders_known(self) -> bool:
        return bool(self._command.repositories) and not (self.remote or self.unreadable_paths)

    @property
    def all_models_known(self) -> bool:
        return self.all_folders_known and not self.unreadable_models

    def loads_at_start(self, name: str) -> bool:
        """Under explicit control, only the models that --load-model names do, and their steps."""
        named = self._loaded_by_name
        return self._command.control_mode != "explicit" or "*" in named or name in named

    def policy_uses(self) -> Iterator[tuple[Model, InstanceGroup, str]]:
        """Each group with the name of its policy, which for a GPU group depends on the device."""
        for model in self.models:
            for group in model.groups:
                for name in dict.fromkeys(map(group.policy_name, group.gpus or ("0",))):
                    yield model, group, name

    def users_of(self, policy: str) -> list[Model]:
        users = {model.file: model for model, _, name in self.policy_uses() if name == policy}
        return list(users.values())

    def with_steps(self, names: Iterable[str]) -> set[str]:
        steps = {model.name: model.steps for model in self.models}
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += steps.get(name, ())
        return found

    def _read(self, path: str, here: Path) -> None:
        try:
            folders = sorted(filter(os.path.isdir, here.iterdir()))
        except OSError as error:
            self.unreadable_paths[path] = str(error.strerror)
            return
        for folder in folders:  # hidden ones too: Triton takes each for a model
            try:
                self.models.append(self._model(folder))
            except (OSError, ServepinError) as error:
                cause = error.cause if isinstance(error, ServepinError) else str(error)
                self.unreadable_models[folder] = cause

    def _model(self, folder: Path) -> Model:
        file = config_file(folder, self._command.config_name)
        config = read_config(file)[1]
        backend = backend_of(config, folder)
        versions = served_versions(config, version_folders(folder))
        stated = groups_of(config, folder.name) if versions and backend != "ensemble" else []
        if stated and backend == "openvino" and not config.messages("instance_group"):
            stated = [stated[0]._replace(kind="CPU")]  # the backend's own preference
        groups = [self._with_defaults(group, backend, len(versions)) for group in stated]
        imports = frozenset(name for newest in versions[:1] for name in _imports_in(newest))
        return Model(folder.name, folder, file, config, backend, versions, groups, imports)

    def _with_defaults(self, group: InstanceGroup, backend: str, versions: int) -> InstanceGroup:
        kind = group.kind
        if kind == "AUTO":
            kind = "GPU" if self.gpus else "CPU"
        default = 2 if kind == "CPU" and backend in _TWO_CPU_INSTANCES_BY_DEFAULT else 1
        gpus = group.gpus or tuple(map(str, range(self.gpus if kind == "GPU" else 0)))
        instances = (group.instances or default) * versions
        return group._replace(kind=kind, instances=instances, gpus=gpus)


def _imports_in(version: Path) -> Iterator[str]:
    """The top-level names in the import lines of a version's Python files, which are not run."""
    for script in version.glob("*.py"):
        if script.is_file() and script.name != "threadpoolctl.py":  # `pack` put that one there
            with script.open("rb") as file:
                lines = _IMPORT.findall(file.read(pbtxt.MAX_BYTES))
            for line in lines:
                for item in line.decode().partition(" import ")[0].split(","):
                    yield from re.findall(r"\w+", item)[:1]
