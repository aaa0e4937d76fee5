"""The size that each native thread pool would have, beside the size that its share allows."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from servepin import CpuSet, Options, Request, plan, read_options, thread_cap
from servepin.runtimes import known_runtimes

from ..config import variables
from ..config.command_line import GLOBAL_POOL
from ..config.model_config import options_in
from .deployment import Deployment, LoadedGroup
from .native_backends import ONNX_RUNTIME, NativeBackend, native_backend
from .repository import Model

# Imports that show that a Python model computes, although they name no model runtime of servepin's.
_OTHER_COMPUTE_PACKAGES = frozenset(
    {"faster_whisper", "jax", "keras", "optimum", "sentence_transformers", "tensorflow"}
    | {"servepin", "servepin_triton"}
)


class NativePool(NamedTuple):
    """One model's pool. It would have `threads` because of `origin`; `is_stated` if the user chose.

    `shares` are the threads due to each instance that this one setting serves, and `budget` is
    how many threads fit on their CPUs.
    """

    model: Model
    backend: NativeBackend
    threads: int
    origin: str
    is_stated: bool
    shares: list[int]
    budget: int

    @property
    def parameters(self) -> dict[str, int]:
        """The parameters that fit the pool to its share."""
        wanted = self.backend.parameters_for(self.shares)
        return {key: min(value, self.budget) for key, value in wanted.items()}

    @property
    def share(self) -> int:
        return self.parameters[self.backend.parameter]

    @property
    def is_oversized(self) -> bool:
        return self.threads > self.share


def uses_global_pool(deployment: Deployment) -> bool:
    """Whether all ONNX models share one pool, which makes their own thread counts void."""
    switch = deployment.command.backend_config("onnxruntime").get(GLOBAL_POOL, "")
    return switch.lower() in ("1", "true", "on")


def global_pool_size(deployment: Deployment, pools: Sequence[NativePool]) -> int:
    """The size for one pool that these ONNX models share. Each caller computes beside the pool."""
    shares = [share for pool in pools for share in pool.shares]
    return max(1, min(sum(shares), deployment.machine.budget) - len(shares) + 1)


def native_pools(deployment: Deployment, groups: Sequence[LoadedGroup]) -> list[NativePool]:
    """The pool of each native model among `groups`, which divide the machine between them."""
    groups = [each for each in groups if each.computes_on_cpus or _starts_pool_anyway(each.model)]
    if not any(native_backend(each.model) for each in groups):
        return []
    shares = planned_threads(deployment, groups)
    return list(_pools(deployment, groups, shares))


def pools_of_configs(deployment: Deployment, pools: Sequence[NativePool]) -> dict[Path, NativePool]:
    """The pools that a config.pbtxt sizes, by that file. A misplaced drop-in's is not one."""
    sized_by_flag = ONNX_RUNTIME if uses_global_pool(deployment) else None
    return {
        pool.model.file: pool
        for pool in pools
        if pool.backend is not sized_by_flag and not pool.model.imports_servepin
    }


def _pools(
    deployment: Deployment, groups: Sequence[LoadedGroup], shares: dict[Path, list[int]]
) -> Iterator[NativePool]:
    for model in {each.model.file: each.model for each in groups}.values():
        if backend := native_backend(model):
            served = _served_with(model, backend, groups)
            models = list({each.model.file: each.model for each in served}.values())
            stated = _stated_size(deployment, backend, models)
            threads, origin = stated or backend.default_threads(deployment.machine)
            due = [share for each in models for share in shares[each.file]]
            limits = deployment.machine.limits._replace(
                cpus=CpuSet.union(each.cpus for each in served)
            )
            budget = deployment.machine._replace(limits=limits).budget
            yield NativePool(model, backend, threads, origin, stated is not None, due, budget)


def _served_with(
    model: Model, backend: NativeBackend, groups: Sequence[LoadedGroup]
) -> list[LoadedGroup]:
    """The groups that the model's thread count holds for."""
    if backend.process_wide:
        return [each for each in groups if native_backend(each.model) is backend]
    return [each for each in groups if each.model.file == model.file]


def _stated_size(
    deployment: Deployment, backend: NativeBackend, models: Sequence[Model]
) -> tuple[int, str] | None:
    """The user's size for the pool, and its source. Where models disagree, any may win."""
    if backend is ONNX_RUNTIME and uses_global_pool(deployment):
        return None
    stated = [(thread_cap(each.parameters, backend.parameter) or 0, each.name) for each in models]
    threads, name = max(stated)
    if threads:
        return threads, f"by {backend.parameter} of model {name!r}"
    for variable in backend.variables:
        if from_variable := thread_cap(deployment.launch.env, variable):
            return from_variable, f"by {variable}"
    return None


def _starts_pool_anyway(model: Model) -> bool:
    backend = native_backend(model)
    return backend is not None and backend.pool_for_any_instance


def planned_threads(deployment: Deployment, groups: Sequence[LoadedGroup]) -> dict[Path, list[int]]:
    """The threads that the planner gives each instance of each model."""
    owners, requests = [], []
    for each in groups:
        limits = deployment.machine.limits._replace(cpus=each.cpus)
        options = _options(deployment, each.model)._replace(pin=False, workers=None, gpu=None)
        request = Request(each.model.name, limits, options, _thread_cap(deployment, each, groups))
        instances = min(each.instances, len(each.cpus))  # past that, each has one thread anyway
        owners += [each.model.file] * instances
        requests += [request] * instances
    shares: dict[Path, list[int]] = {}
    for owner, placement in zip(owners, plan(deployment.machine.topology, requests).placements):
        shares.setdefault(owner, []).append(placement.threads)
    return shares


def _options(deployment: Deployment, model: Model) -> Options:
    """The model's options. A native backend ignores them, but they show the share that is meant."""
    environment = deployment.launch.env if deployment.is_placed(model) else {}
    return read_options(options_in(model.parameters), environment)[0]


@functools.cache  # finding the runtimes reads all installed packages
def _compute_packages() -> frozenset[str]:
    """A Python model that imports none of these, such as a BLS script, counts as one thread."""
    runtimes = (each.module for each in known_runtimes() if each.kind == "model")
    return _OTHER_COMPUTE_PACKAGES.union(name.partition(".")[0] for name in runtimes)


def _thread_cap(
    deployment: Deployment, loaded: LoadedGroup, groups: Sequence[LoadedGroup]
) -> int | None:
    """The most threads that one instance runs, so that others can be given the rest."""
    model, backend = loaded.model, native_backend(loaded.model)
    if model.backend == "python":
        env = deployment.launch.env
        is_ours = "OMP_NUM_THREADS" in env.get(variables.SET_FOR_NATIVE_BACKENDS, "").split()
        cap = None if is_ours else thread_cap(env)
        return cap if model.imports & _compute_packages() else 1
    if backend is None:
        return None
    served = _served_with(model, backend, groups)
    stated = _stated_size(deployment, backend, [each.model for each in served])
    instances = sum(each.instances for each in served)
    return backend.threads_of_instance(stated[0], instances) if stated else None
