"""Setting a model's instance count for `servepin bench`, in a copy of the repository."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from servepin import ServepinError, pbtxt
from servepin.files import encode_text
from servepin.hooks import Launch, Trial, TrialLaunch

from ..config.command_line import REPOSITORY, CommandLine
from ..config.model_config import read_config
from .repository import Model, Repository

_MODEL_IN_PATH = {"http": re.compile(r"/v2/models/([^/]+)"), "grpc": re.compile(r"/([^/]+)")}
# Each listener's flag, as far as it may be cut short, and its default port.
_PORTS = {
    "http": ("--http-p[ort]", "8000"),
    "grpc": ("--grpc-p[ort]", "8001"),
    "metrics": ("--metrics-p[ort]", "8002"),
}


def set_workers(launch: Launch, trial: Trial) -> TrialLaunch | None:
    command, url = CommandLine(launch.arguments), urlsplit(trial.url)
    repository, protocol = Repository(launch, command), url.scheme.removesuffix("s")
    found = _MODEL_IN_PATH[protocol].match(url.path)
    if not found or not repository.all_models_known:
        return None
    varied = [model for model in _called(unquote(found[1]), repository) if _cpu_groups(model)]
    if not varied:
        return None
    edited = launch.without_flag(*REPOSITORY)
    for number, path in enumerate(command.repositories):
        original = launch.local_path(path)
        copy = trial.folder / ("models" if number == 0 else f"models-{number}")
        # Links in folders of its own, so that Python's caches too stay out of the user's.
        shutil.copytree(original, copy, copy_function=_link, ignore_dangling_symlinks=True)
        for folder in (copy, *(each for each in copy.rglob("*") if not each.is_symlink())):
            folder.chmod(0o755)  # a copy of a read-only folder could not be edited or removed
        for model in varied:
            if model.folder.parent == original:
                config = copy / model.file.relative_to(original)
                config.unlink(missing_ok=True)
                config.write_bytes(encode_text(_with_count(model, trial.workers)))
        edited = edited.with_added(f"--model-repository={copy}")
    port = None
    if trial.free_port:
        edited, port = _with_moved_listeners(edited, protocol, url.port, trial.free_port)
    files = " and ".join(str(model.file) for model in varied)
    advice = (
        f"To do without the copy in {trial.folder}, give instance_group a count of "
        f"{trial.workers} in {files}."
    )
    return TrialLaunch(edited, advice, port)


def _link(target: str, link: str) -> None:
    Path(link).symlink_to(Path(target).absolute())


def _called(name: str, repository: Repository) -> list[Model]:
    """The model of this name, and for an ensemble all its steps."""
    names = repository.with_steps([name])
    if not any(model.name == name for model in repository.models):
        held = ", ".join(model.name for model in repository.models[:20]) or "nothing"
        raise ServepinError(
            f"The URL calls the model {name!r}, but the repository holds: {held}.",
            "Check the path of --url, and --model-repository.",
        )
    return [model for model in repository.models if model.name in names]


def _cpu_groups(model: Model) -> list[int]:
    groups = enumerate(model.groups)
    return [position for position, group in groups if group.kind == "CPU" and not group.passive]


def _with_count(model: Model, count: int) -> str:
    """The model's config, with `count` instances spread over its CPU groups and their policies."""
    text, config = read_config(model.file)
    edits, entries = pbtxt.Edits(text), config.named("instance_group")
    groups = [entries[position] for position in _cpu_groups(model)] if entries else []
    if not groups:
        edits.add(config, f"instance_group {{ kind: KIND_CPU count: {count} }}")
    for position, entry in enumerate(groups):
        share = len(range(position, count, len(groups)))
        if share and isinstance(entry.value, pbtxt.Message):
            edits.set(entry.value, "count", str(share))
        else:
            edits.remove(entry)  # Triton would read a count of 0 as 1
    return edits.result()


def _with_moved_listeners(
    launch: Launch, protocol: str, url_port: int | None, free_port: Callable[[], int]
) -> tuple[Launch, int | None]:
    """Nothing is moved if the URL's port is not Triton's."""
    flag, default = _PORTS[protocol]
    if (launch.flag(flag) or default) != str(url_port):
        return launch, None
    ports = {name: free_port() for name in _PORTS}
    for name, (flag, _) in _PORTS.items():
        launch = launch.with_flag(flag, ports[name])
    return launch, ports[protocol]
