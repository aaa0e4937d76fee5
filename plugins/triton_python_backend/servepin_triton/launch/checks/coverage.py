"""What the checks have looked at in one launch, and what they have not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from servepin import counted
from servepin.hooks import Report

from ..deployment import Deployment
from ..native_backends import native_backend
from .configs import config_schema

_MOST_NAMES = 10


def describe_coverage(deployment: Deployment, report: Report) -> None:
    report.checked.extend(_checked(deployment))
    report.unchecked.extend([*_unchecked_models(deployment), *_unchecked_settings(deployment)])


def _checked(deployment: Deployment) -> Iterator[str]:
    if deployment.command.host_policies:
        yield "host policies, against the allowed CPUs and nodes"
    if deployment.policies and deployment.launch.live:
        yield "whether the kernel allows memory policy"
    if models := deployment.repository.models:
        yield f"the folder, backend and instance groups of {counted(len(models), 'model')}"
    if groups := deployment.loaded_groups():
        instances = counted(sum(each.instances for each in groups), "instance")
        yield f"{instances} against {counted(deployment.machine.budget, 'core')}"
    for backend in sorted({each.model.backend for each in groups if native_backend(each.model)}):
        yield f"thread pools of the {backend} backend"


def _unchecked_models(deployment: Deployment) -> Iterator[str]:
    repository, groups = deployment.repository, deployment.loaded_groups()
    for path in (*repository.remote, *repository.unreadable_paths):
        yield f"the models in {path}"
    if repository.unreadable_models:
        yield f"unreadable models ({_names(path.name for path in repository.unreadable_models)})"
    unknown: dict[str, list[str]] = {}
    for model in (each.model for each in groups):
        if model.backend and not native_backend(model) and not deployment.is_placed(model):
            unknown.setdefault(model.backend, []).append(model.name)
    for backend, names in unknown.items():
        yield f"thread pools of the {backend} backend ({_names(names)})"
    later = [model.name for model in repository.models if not repository.loads_at_start(model.name)]
    if later and deployment.command.startup_models:
        yield f"the cores needed by models that are not loaded at the start ({_names(later)})"
    if deployment.command.control_mode != "none":
        yield "models and configs that arrive while the server runs"
    if moved := [m.name for m in repository.models if m.config.named("model_repository_agents")]:
        yield f"what repository agents change ({_names(moved)})"


def _unchecked_settings(deployment: Deployment) -> Iterator[str]:
    if deployment.policies and not deployment.launch.live:
        yield "whether the kernel allows memory policy"
    if flags := deployment.command.unread_flags():
        yield f"the flags {', '.join(flags)}"
    if deployment.repository.models and config_schema() is None:
        yield "field names and values in config.pbtxt"
    yield "tensors, schedulers, the contents of model files and the memory that models need"


def _names(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMES
    return ", ".join(distinct[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
