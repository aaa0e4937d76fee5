"""Setting a model's worker count for `servepin bench`, in copies of the user's files."""

from __future__ import annotations

import json
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from servepin import ServepinError
from servepin.files import load_yaml, read_text
from servepin.hooks import Launch, Report, Trial, TrialLaunch

from ..config.properties import read_properties
from . import command
from .models import FROM_MODEL_CONFIG, FROM_SNAPSHOT, Model, read_models
from .settings import Settings

_MODEL_IN_PATH = re.compile(r"/(?:predictions|explanations|v[12]/models)/([^/:]+)")
_DEFAULT_ADDRESS = "http://127.0.0.1:8080"
# The logs with their snapshots, the pid file, and the workers' sockets and unpacked models.
_FOLDER_VARIABLES = ("LOG_LOCATION", "METRICS_LOCATION", "TMPDIR", "TEMP")


def set_workers(launch: Launch, trial: Trial) -> TrialLaunch | None:
    settings = Settings(launch, Report())
    models = read_models(launch, settings, Report())
    varied = _named_in(trial.url, models)
    if not varied or not settings.can_be_copied or command.starts_java_directly(launch):
        return None
    overrides = _count_in_properties(settings, varied, trial.workers)
    where = f"in the model_snapshot of {settings.file}"
    if varied[0].count_source != FROM_SNAPSHOT:
        where = "in its model-config.yaml"
    if any(model.count_source == FROM_MODEL_CONFIG for model in varied):
        listed = [_listed(launch, settings, model, model in varied, trial) for model in models]
        overrides["load_models"] = ",".join(listed)
        launch = launch.with_added("--models", *listed)  # the last --models wins
    port = None
    if trial.free_port:
        port, addresses = _moved_listeners(launch, settings, trial.url, trial.free_port)
        overrides.update(addresses)
        launch = launch.with_env(dict.fromkeys(_FOLDER_VARIABLES, str(trial.folder)))
    config = trial.folder / "config.properties"
    config.write_text(settings.copy(overrides), encoding="utf-8")
    variables = {f"TS_{key.upper()}": value for key, value in overrides.items()}
    env = {name: value for name, value in variables.items() if name in launch.env}
    advice = (
        f"To do without the copy in {trial.folder}, give {varied[0].name} a minWorkers and a "
        f"maxWorkers of {trial.workers} {where}."
    )
    return TrialLaunch(launch.with_env({**env, "TS_CONFIG_FILE": str(config)}), advice, port)


def _named_in(url: str, models: list[Model]) -> list[Model]:
    """Each version of the model that the URL calls."""
    found = _MODEL_IN_PATH.match(urlsplit(url).path)
    if not found or not models:
        return []
    name = unquote(found[1])
    if named := [model for model in models if model.name == name]:
        return named
    if any("://" in model.location for model in models):  # its name is known only once it loads
        return []
    loaded = ", ".join(sorted({model.name for model in models}))
    raise ServepinError(
        f"The URL calls the model {name!r}, but TorchServe would load: {loaded}.",
        "Check the path of --url, and --models.",
    )


def _count_in_properties(settings: Settings, varied: list[Model], workers: int) -> dict[str, str]:
    key = "model_snapshot" if varied[0].count_source == FROM_SNAPSHOT else "models"
    try:
        value = json.loads(settings.get(key) or "{}")
        entries = value["models"] if key == "model_snapshot" else value
        for model in varied:
            entry = entries.setdefault(model.name, {}).setdefault(model.version, {})
            entry.update(minWorkers=workers, maxWorkers=workers)
    except (ValueError, AttributeError, TypeError, LookupError):
        raise ServepinError(
            f"{key} in {settings.file} is not strict JSON of models, so no count can be set in it.",
            'Write it as {"name": {"1.0": {"minWorkers": 2, "maxWorkers": 2}}}.',
        ) from None
    return {key: json.dumps(value)}


def _listed(launch: Launch, settings: Settings, model: Model, varies: bool, trial: Trial) -> str:
    """The model's word for --models. A count in its archive beats all others, so that is copied."""
    if not (varies and model.count_source == FROM_MODEL_CONFIG):
        named = f"{model.name}={model.location}"
        return named if named in settings.get("load_models").split(",") else model.location
    copy = trial.folder / f"copy-of-{len(list(trial.folder.iterdir()))}"
    in_store = settings.model_store / Path(model.location).name
    as_given = launch.local_path(model.location.removeprefix("file://"))
    _unpack(in_store if in_store.is_file() or not as_given.exists() else as_given, copy)
    manifest = min(copy.rglob("MAR-INF/MANIFEST.json"), key=lambda path: len(path.parts))
    root = manifest.parents[1]
    file = root / Path(json.loads(read_text(manifest))["model"]["configFile"]).name
    config = load_yaml(read_text(file), file.name, extra="torchserve")
    assert isinstance(config, dict)  # the count was read from it
    file.unlink()  # it may be a link to the user's own
    file.write_text(_as_yaml({**config, "minWorkers": trial.workers, "maxWorkers": trial.workers}))
    return f"{model.name}={root}"


def _as_yaml(config: dict[object, object]) -> str:
    import yaml

    return yaml.safe_dump(config, sort_keys=False)


def _unpack(archive: Path, folder: Path) -> None:
    if archive.is_dir():
        shutil.copytree(
            archive.absolute(), folder, copy_function=lambda a, b: Path(b).symlink_to(a)
        )
    elif archive.suffix == ".mar":
        with zipfile.ZipFile(archive) as members:
            members.extractall(folder)
    else:
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")


def _moved_listeners(
    launch: Launch, settings: Settings, url: str, free_port: Callable[[], int]
) -> tuple[int | None, dict[str, str]]:
    """New ports for all five listeners. None are moved if the URL's port is not TorchServe's."""
    stated = read_properties(settings.file).for_java if settings.file else {}
    address = stated.get("inference_address", _DEFAULT_ADDRESS).strip()
    if settings.reads_variables:
        address = launch.env.get("TS_INFERENCE_ADDRESS", address)
    host, _, old_port = address.rpartition(":")
    if old_port != str(urlsplit(url).port):
        return None, {}
    port = free_port()
    return port, {
        "inference_address": f"{host}:{port}",
        "management_address": f"http://127.0.0.1:{free_port()}",
        "metrics_address": f"http://127.0.0.1:{free_port()}",
        "grpc_inference_port": str(free_port()),
        "grpc_management_port": str(free_port()),
    }
