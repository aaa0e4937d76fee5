"""The models that TorchServe loads at start-up, and how many workers each gets.

The rules are those of ModelServer.initModelStore and ModelArchive.downloadModel.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from servepin import Finding, FindingCode, ServepinError, counted
from servepin.hooks import Launch, Report
from servepin.torch_files import check_torchscript

from ..config.archive import Archive, NotOpened, read_archive
from ..config.model_config import ModelConfig, ignored_worker_count, read_model_config
from .gpus import read_gpus
from .settings import Settings

# Where a worker count can come from, strongest first.
FROM_SNAPSHOT = "minWorkers in model_snapshot"
FROM_MODEL_CONFIG = "minWorkers in model-config.yaml"
FROM_MODELS_KEY = "minWorkers under models= in config.properties"
FROM_DEFAULT_KEY = "default_workers_per_model"
FROM_MACHINE = "TorchServe's default"

_UNOPENED = Archive("", "1.0", True, False, {}, [])
MODEL_UNREAD = FindingCode(
    "torchserve-model-unread",
    "A model's archive or worker count cannot be read. It is an error when TorchServe was told to "
    "load that model and could not serve it. It is a warning for a stray file under "
    "`--models all`, and for a `models=` value that is not strict JSON, whose counts go unchecked.",
)
MODEL_TWICE = FindingCode(
    "torchserve-model-twice",
    "A model is known by the name and version in its manifest, not by its file's name. TorchServe "
    "exits when two archives that it loads at start-up agree in both, as a backup copy does.",
)
MODEL_FAILS = FindingCode(
    "torchserve-model-fails",
    "TorchServe cannot read this model's manifest, model-config.yaml or weights, so its workers "
    "never come up. The first two must be UTF-8, the manifest without a byte order mark, and the "
    "config must hold at least one key. A `.pt2` archive needs `PinnedHandler`, or a handler that "
    "loads it itself.",
)
COUNT_IGNORED = FindingCode(
    "torchserve-worker-count-ignored",
    "TorchServe would not use a worker count that you gave. In model-config.yaml, `minWorkers` "
    "counts only as a whole number beside a `maxWorkers` that is at least as large. Under "
    "`models=`, the version must be spelt exactly as in the archive.",
)
COUNT_OVERRIDDEN = FindingCode(
    "torchserve-worker-count-overridden",
    "Two settings give a model's worker count. `minWorkers` in model-config.yaml wins over "
    "`minWorkers` under `models=`, which wins over `default_workers_per_model`. TorchServe starts "
    "`minWorkers` workers, and never grows to `maxWorkers` by itself.",
)


class Model(NamedTuple):
    """A model that loads at start-up. `count_source` is the setting that gives `workers`."""

    name: str
    version: str
    location: str
    workers: int
    count_source: str
    on_gpu: bool
    is_python: bool
    has_pinned_handler: bool
    config: ModelConfig

    @property
    def processes(self) -> int:
        return self.workers * self.config.processes


class _Wanted(NamedTuple):
    """A model to load. `is_named` is false under `--models all`, which tries whatever it finds."""

    name: str
    location: str
    saved_workers: int | None = None
    is_named: bool = True


def read_models(launch: Launch, settings: Settings, report: Report) -> list[Model]:
    return _ModelReader(launch, settings, report).read()


class _ModelReader:
    def __init__(self, launch: Launch, settings: Settings, report: Report) -> None:
        self._launch, self._settings, self._report = launch, settings, report
        self._gpus = read_gpus(launch, settings, report)
        self._listed_counts = {
            (name, version): count for name, version, count, _ in self._entries("models")
        }

    def read(self) -> list[Model]:
        models: dict[tuple[str, str], Model] = {}
        for wanted in self._wanted():
            if (archive := self._open(wanted)) is None:
                continue
            name = wanted.name or archive.name or _default_name(wanted.location)
            if (name, archive.version) in models:
                self._report.findings.append(_loaded_twice(models[name, archive.version], wanted))
            else:
                models[name, archive.version] = self._model(name, archive, wanted)
        self._check_overridden(list(models.values()))
        return list(models.values())

    def _wanted(self) -> Iterator[_Wanted]:
        listed = self._settings.get("load_models")
        if self._settings.get("model_snapshot"):
            for name, _, count, location in self._entries("model_snapshot"):
                yield _Wanted(name, location, count)
        elif listed.lower() == "all":
            for path in sorted(self._settings.model_store.glob("[!.]*")):
                if not os.path.isfile(path) or path.name.endswith((".mar", ".model", ".tar.gz")):
                    yield _Wanted("", path.name, is_named=False)
        elif listed != "standalone":  # a common placeholder, which loads nothing
            for item in listed.split(","):
                name, location = item.split("=", 1) if "=" in item else ("", item)
                if location:
                    yield _Wanted(name, location)

    def _entries(self, key: str) -> list[tuple[str, str, int, str]]:
        """The name, version, minWorkers and archive of each model in a setting that holds JSON."""
        try:
            models = json.loads(self._settings.get(key) or "{}")
            models = models.get("models", {}) if key == "model_snapshot" else models
            return [
                (name, version, int(entry.get("minWorkers", 0)), str(entry.get("marName")))
                for name, versions in models.items()
                for version, entry in versions.items()
            ]
        except (ValueError, AttributeError, TypeError, RecursionError, OverflowError):
            message = (
                f"{key} in {self._settings.file} is not strict JSON of models. TorchServe may "
                "refuse it, and its worker counts are not checked."
            )
            fix = 'Write it as {"name": {"1.0": {"minWorkers": 2, "maxWorkers": 2}}}.'
            self._report.findings.append(MODEL_UNREAD.warning(message, fix))
            self._report.unchecked.append(f"the worker counts under {key}=")
            return []

    def _open(self, wanted: _Wanted) -> Archive | None:
        """None if TorchServe would not serve this model."""
        try:
            return read_archive(self._locate(wanted.location))
        except NotOpened as error:
            self._report.unchecked.append(f"a model's handler and settings: {error.cause}")
            return _UNOPENED
        except ServepinError as error:
            give = MODEL_UNREAD.error if wanted.is_named else MODEL_UNREAD.warning
            message = f"{error.cause} TorchServe would not serve it."
            self._report.findings.append(give(message, error.fix))
            return None

    def _locate(self, location: str) -> Path:
        if ".." in location:
            raise ServepinError(
                f"TorchServe refuses the `..` in {location}.",
                "Put the archive in the model store, and give its name alone.",
            )
        in_store = self._settings.model_store / os.path.basename(location.partition("?")[0])
        if re.match("https?://|file://", location, re.IGNORECASE):
            if os.path.isfile(in_store):
                raise ServepinError(
                    f"TorchServe refuses to download {in_store.name}, as the store has it already.",
                    f"Load it as {in_store.name}, or remove {in_store}.",
                )
            if not location.lower().startswith("file://"):
                raise NotOpened(f"{in_store.name} is downloaded at start-up")
            return self._launch.local_path(location[len("file://") :])
        as_given = self._launch.local_path(location)
        return as_given if os.path.isdir(as_given) and not os.path.isfile(in_store) else in_store

    def _model(self, name: str, archive: Archive, wanted: _Wanted) -> Model:
        for fault in archive.faults if archive.is_python else ():
            self._report.findings.append(MODEL_FAILS.error(fault.cause, fault.fix))
        if archive.is_python and archive.torchscript_file:
            # With install_py_dep_per_model, an archive's requirements may bring another torch.
            has_own_packages = self._settings.is_on("install_py_dep_per_model")
            version = None if has_own_packages else self._launch.installed_version("torch")
            file_name = f"{archive.torchscript_file} in {wanted.location}"
            self._report.findings.extend(check_torchscript(file_name, version))
        config = read_model_config(archive.config, self._launch.env)
        workers, source = self._worker_count(name, archive.version, config, wanted)
        model = Model(
            name,
            archive.version,
            wanted.location,
            workers,
            source,
            self._gpus.usable and not config.cpu_only,
            archive.is_python,
            archive.has_pinned_handler,
            config,
        )
        if source != FROM_SNAPSHOT:
            self._check_ignored(model, archive)
        return model

    def _worker_count(
        self, name: str, version: str, config: ModelConfig, wanted: _Wanted
    ) -> tuple[int, str]:
        if wanted.saved_workers is not None:
            return max(0, wanted.saved_workers), FROM_SNAPSHOT
        if config.workers:
            return config.workers, FROM_MODEL_CONFIG
        if (listed := self._listed_counts.get((name, version), 0)) > 0:
            return listed, FROM_MODELS_KEY
        if self._settings.is_on("debug"):
            return 1, FROM_MACHINE
        if default := self._settings.number("default_workers_per_model"):
            return max(0, default), FROM_DEFAULT_KEY
        limits = self._launch.machine.limits
        processors = min(len(limits.cpus), math.ceil(limits.quota or len(limits.cpus)))
        return self._gpus.counted or processors, FROM_MACHINE

    def _check_ignored(self, model: Model, archive: Archive) -> None:
        outcome = f"It would start {counted(model.workers, 'worker')} ({model.count_source})."
        if key := ignored_worker_count(archive.config):
            message = f"TorchServe would ignore {key} in the model-config.yaml of {model.name}."
            fix = "Write `minWorkers: N` and `maxWorkers: N` there, with the same whole number."
            self._report.findings.append(COUNT_IGNORED.warning(f"{message} {outcome}", fix))
        versions = [
            version
            for (name, version), count in self._listed_counts.items()
            if name == model.name and count > 0
        ]
        if versions and model.version not in versions and model.count_source != FROM_MODEL_CONFIG:
            message = (
                f"models= gives minWorkers for version {versions[0]} of {model.name}, but the "
                f"archive holds version {model.version}. {outcome}"
            )
            fix = f'Write the version as "{model.version}" under models=.'
            self._report.findings.append(COUNT_IGNORED.warning(message, fix))

    def _check_overridden(self, models: list[Model]) -> None:
        default = self._settings.number("default_workers_per_model")
        # A default that some model takes is doing its job, so an exception to it is only a note.
        default_is_used = any(model.workers == default for model in models)
        for model in models:
            listed = self._listed_counts.get((model.name, model.version), 0)
            if model.count_source == FROM_MODEL_CONFIG and 0 < listed != model.workers:
                loser, give = f"minWorkers={listed} under models=", COUNT_OVERRIDDEN.warning
            elif model.count_source in (FROM_MODEL_CONFIG, FROM_MODELS_KEY) and (
                default and default != model.workers
            ):
                loser = f"default_workers_per_model={default}"
                give = COUNT_OVERRIDDEN.note if default_is_used else COUNT_OVERRIDDEN.warning
            else:
                continue
            message = (
                f"{model.name} would get {counted(model.workers, 'worker')}: "
                f"{model.count_source} wins over {loser}."
            )
            fix = f"For another count, change {model.count_source}. Otherwise remove {loser}."
            self._report.findings.append(give(message, fix))


def _loaded_twice(first: Model, second: _Wanted) -> Finding:
    return MODEL_TWICE.error(
        f"TorchServe would exit, since {first.location} and {second.location} are both version "
        f"{first.version} of {first.name}.",
        f"Leave one out, or list the models and give one another name: other={second.location}",
    )


def _default_name(location: str) -> str:
    """The name of a model whose manifest gives none.

    >>> _default_name("store/my-model.mar")
    'my_model'
    """
    name = os.path.basename(location)
    name = name.rpartition(".")[0] if ".mar" in name or ".model" in name else name
    return re.sub(r"\W", "_", name, flags=re.ASCII)
