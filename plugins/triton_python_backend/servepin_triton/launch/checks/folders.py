"""Repositories and model folders that Triton cannot find, or cannot load from."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from servepin import Finding, FindingCode

from ...config.backends import version_folders
from ..deployment import Deployment
from ..repository import Model
from .configs import config_refused

REPOSITORY_MISSING = FindingCode(
    "triton-repository-missing",
    "The command names no model repository, or one that cannot be read, and Triton would "
    "exit. With `--root` it is a warning, since the other machine may have the folder. If the "
    "path is a container's, say where it is here with `--container-path`.",
)
REPOSITORY_REMOTE = FindingCode(
    "triton-repository-remote",
    "The repository is in cloud storage, which servepin does not read, so only the flags are "
    "checked. Check against a local copy to have the models checked too.",
)
FOLDER_NOT_A_MODEL = FindingCode(
    "triton-folder-not-a-model",
    "Triton takes every folder in a repository for a model, even a hidden one such as "
    "`.ipynb_checkpoints` or `.git`. One without a version to serve fails to load, and that "
    "stops the server unless it has `--exit-on-error=false`. Move the folder out, or give it "
    "a version folder such as `1`.",
)
LOAD_MODEL_INVALID = FindingCode(
    "triton-load-model-invalid",
    "`--load-model` needs `--model-control-mode=explicit`, `*` must stand alone, and each model "
    "that it names, or that an ensemble calls, must be in a repository. Otherwise Triton exits.",
)
PATH_HAS_SPACE = FindingCode(
    "triton-path-has-space",
    "Before release 2.60 (image 25.08), Triton starts a Python model through a shell without "
    "quoting its path, and hangs if that has a space. Use a path without one.",
)
_STARTS_PYTHON_WITHOUT_A_SHELL = (2, 60)


def check_folders(deployment: Deployment, release: tuple[int, ...]) -> Iterator[Finding]:
    repository = deployment.repository
    yield from _check_repositories(deployment)
    yield from _check_startup_models(deployment)
    for folder, cause in repository.unreadable_models.items():
        yield deployment.about_model(folder.name, config_refused(folder.name, cause))
    for model in repository.models:
        if not model.versions and not model.config.named("model_repository_agents"):
            yield from _check_folder_without_version(deployment, model)
        if release < _STARTS_PYTHON_WITHOUT_A_SHELL and not model.is_native:
            yield from _check_path(deployment, model)


def _check_repositories(deployment: Deployment) -> Iterator[Finding]:
    unreadable = deployment.repository.unreadable_paths
    causes = [f"The model repository {p} cannot be read: {why}." for p, why in unreadable.items()]
    if not deployment.command.repositories and not deployment.launch.has_flag("--help"):
        causes.append("The command names no model repository.")
    for cause in causes:
        yield REPOSITORY_MISSING.finding(
            "error" if deployment.launch.live else "warning",
            cause,
            "Give --model-repository=FOLDER, with one folder in it for each model.",
        )
    for path in deployment.repository.remote:
        yield REPOSITORY_REMOTE.note(
            f"{path} is not on this machine, so its models are not checked.",
            "Check the same command with a local copy as --model-repository.",
        )


def _check_startup_models(deployment: Deployment) -> Iterator[Finding]:
    command, repository = deployment.command, deployment.repository
    if command.startup_models and command.control_mode != "explicit":
        message = "Triton does not start with --load-model, unless its model control is explicit."
        yield LOAD_MODEL_INVALID.error(message, "Add --model-control-mode=explicit")
    if "*" in command.startup_models and len(command.startup_models) > 1:
        message = "Triton does not start with --load-model=* beside another --load-model."
        yield LOAD_MODEL_INVALID.error(message, "Keep only --load-model='*'")
    if not repository.all_folders_known:
        return
    present = {path.name for path in repository.unreadable_models}
    present |= {model.name for model in repository.models}
    wanted = {name: "--load-model" for name in command.startup_models if name != "*"}
    for model in repository.models:
        if repository.loads_at_start(model.name):
            wanted |= dict.fromkeys(model.steps, f"The ensemble {model.name!r}")
    for name in sorted(set(wanted) - present):
        yield LOAD_MODEL_INVALID.error(
            f"{wanted[name]} names the model {name!r}, which is in no repository.",
            f"Use one of: {', '.join(sorted(present)[:20]) or 'none, the repository is empty'}.",
        )


def _check_folder_without_version(deployment: Deployment, model: Model) -> Iterator[Finding]:
    is_stray = not model.file.is_file()
    if is_stray and not deployment.repository.loads_at_start(model.name):
        return
    stops = deployment.command.exits_on_error and deployment.repository.loads_at_start(model.name)
    if present := ", ".join(path.name for path in version_folders(model.folder)):
        cause = f"its version_policy selects none of its versions ({present})"
        fix = f"Correct version_policy in {model.file}."
    elif is_stray:
        cause, fix = "it has no version folder", f"Move {shlex.quote(str(model.folder))} elsewhere."
    else:
        cause, fix = "it has no version folder", f"Put the model's files in {model.folder / '1'}."
    finding = FOLDER_NOT_A_MODEL.finding(
        "warning" if is_stray and not stops else "error",
        f"Triton takes the folder {model.name!r} for a model, and cannot load it: {cause}."
        + (" The server then exits." if stops else ""),
        fix,
    )
    yield deployment.about_model(model.name, finding)


def _check_path(deployment: Deployment, model: Model) -> Iterator[Finding]:
    """Only the path as the command gives it reaches the shell, so a relative one may be safe."""
    for path in deployment.command.repositories:
        is_its_repository = deployment.launch.local_path(path) == model.folder.parent
        if is_its_repository and any(char.isspace() for char in path + model.name):
            yield PATH_HAS_SPACE.warning(
                f"The path of the Python model {f'{path}/{model.name}'!r} has a space in it. "
                "Triton hangs on that before release 2.60 (image 25.08).",
                "Move the repository, or name it through a link without spaces.",
            )
