"""Whether the server's workers, and their threads, fit the CPUs that it may use."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import Finding, FindingCode, counted, thread_cap
from servepin.hooks import Launch, python_hook

from .models import FROM_MODEL_CONFIG, FROM_MODELS_KEY, FROM_SNAPSHOT, Model
from .server import Server

OVER_BUDGET = FindingCode(
    "torchserve-workers-over-budget",
    "TorchServe starts one worker for each logical CPU for every model, unless told otherwise. "
    "Workers beyond the cores or the quota add memory and latency, and no throughput. Models that "
    "compute on a GPU are not counted.",
)
UNPINNED = FindingCode(
    "torchserve-workers-unpinned",
    "torch starts a thread for every core in each worker, and ignores a CPU quota, so the "
    "workers' threads spin against each other. `servepin run` gives each worker its own cores, "
    "with no change to its archive.",
)


def is_hooked(launch: Launch) -> bool:
    """Whether the environment has the hook through which `servepin run` places workers."""
    return python_hook(launch.env).items() <= launch.env.items()


def stock_threads(server: Server, model: Model) -> int | None:
    """How many threads torch starts in each process, or None where something else sizes them."""
    launch = server.launch
    is_sized = is_hooked(launch) or server.settings.is_on("cpu_launcher_enable")
    if is_sized or model.has_pinned_handler or model.on_gpu or not model.is_python:
        return None
    cores = len(launch.machine.topology.cores_in(launch.machine.limits.cpus))
    asked = thread_cap(launch.env, "MKL_NUM_THREADS") or thread_cap(launch.env)
    return min(cores, model.config.torchrun_threads or asked or cores)


def describe(server: Server, model: Model) -> str:
    """A phrase for `checked`, such as `model m 1.0: 2 workers (…) of 8 threads`."""
    threads = stock_threads(server, model)
    size = f" of {counted(threads, 'thread')}" if threads else " on a GPU" * model.on_gpu
    workers = counted(model.workers, "worker")
    return f"model {model.name} {model.version}: {workers} ({model.count_source}){size}"


def check(server: Server) -> Iterator[Finding]:
    budget = server.launch.machine.budget
    models = [model for model in server.models if model.workers and not model.on_gpu]
    processes = sum(model.processes for model in models)
    if processes > budget:
        yield _over_budget(server, models, processes)
    stock = [(model, threads) for model in models if (threads := stock_threads(server, model))]
    wide = [(model, threads) for model, threads in stock if threads > 1]
    total = processes + sum(model.processes * (threads - 1) for model, threads in wide)
    if wide and total > budget:
        names = _first_few([model.name for model, _ in wide])
        yield UNPINNED.warning(
            f"Each worker of {names} would start {max(threads for _, threads in wide)} threads: "
            f"{total} in all, where the server's CPUs can run {budget}.",
            "Start with `servepin run`.",
        )


def _over_budget(server: Server, models: list[Model], processes: int) -> Finding:
    budget = server.launch.machine.budget
    counts = _first_few([f"{model.name}: {model.processes}" for model in models])
    message = f"{processes} workers ({counts}) would share CPUs that can run {budget} at a time."
    each = max(1, budget // sum(model.config.processes for model in models))
    too_many = [model for model in models if model.workers > each]
    if not too_many:  # one worker a model is the least there can be
        fix = "If these models are busy at the same time, give the server more CPUs."
        return OVER_BUDGET.note(message, fix)
    return OVER_BUDGET.warning(message, f"Set {'; '.join(_changes(server, too_many, each))}.")


def _changes(server: Server, models: list[Model], workers: int) -> Iterator[str]:
    """How to give these models `workers` each, through the setting that decides for each."""
    places = {
        FROM_MODEL_CONFIG: "in the model-config.yaml of {}",
        FROM_MODELS_KEY: "for {} under models=",
        FROM_SNAPSHOT: "for {} under model_snapshot=",
    }
    if any(model.count_source not in places for model in models):
        variable = "TS_DEFAULT_WORKERS_PER_MODEL"
        if server.settings.reads_variables and variable in server.launch.env:
            yield f"{variable}={workers}"
        else:
            yield f"default_workers_per_model={workers} in config.properties"
    for source, place in places.items():
        if names := [model.name for model in models if model.count_source == source]:
            yield f"minWorkers and maxWorkers to {workers} {place.format(_first_few(names))}"


def _first_few(items: list[str]) -> str:
    return ", ".join(items[:12]) + (f" and {len(items) - 12} more" if len(items) > 12 else "")
