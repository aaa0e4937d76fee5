"""The environment variables that size and bind thread pools."""

from __future__ import annotations

from collections.abc import Mapping

from ..._base.findings import Finding, FindingCode, counted
from ..._base.openmp import binding_variables
from ..._base.options import thread_cap

THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "ORT_INTRA_OP_NUM_THREADS",
)
_ENDLESS_SPIN = {
    "OMP_WAIT_POLICY": ("active",),
    "GOMP_SPINCOUNT": ("infinite", "infinity"),
    "KMP_BLOCKTIME": ("infinite", "infinity"),
}
OPENMP_BINDS = FindingCode(
    "openmp-binds",
    "`OMP_PROC_BIND`, `OMP_PLACES`, `GOMP_CPU_AFFINITY` or `KMP_AFFINITY` makes OpenMP pin "
    "threads without knowing of other workers, so all pile on the same CPUs. Unset it. "
    "`servepin run` switches it off for a Python program.",
)
THREAD_COUNT_OVER_BUDGET = FindingCode(
    "thread-count-over-budget",
    "A variable asks for more threads than the cpuset or the quota has cores. Such a pool spins "
    "against itself or is throttled. servepin takes the count as a cap only, but a process "
    "that does not join obeys it. Unset it.",
)
THREAD_COUNT_CAPS = FindingCode(
    "thread-count-caps",
    "`OMP_NUM_THREADS` is a cap that servepin never raises, so a worker cannot use more cores "
    "even when it is alone or its neighbours are idle. If it was set to stop oversubscription, "
    "it is no longer needed.",
)
THREAD_COUNT_INVALID = FindingCode(
    "thread-count-invalid",
    "A thread variable holds no whole number. OpenMP ignores it with a warning, and ONNX "
    "Runtime refuses to build a session. Unset it, or give a number.",
)
THREADS_SPIN = FindingCode(
    "threads-spin",
    "`OMP_WAIT_POLICY=active`, or an endless `GOMP_SPINCOUNT` or `KMP_BLOCKTIME`, keeps idle "
    "threads on their cores at full load. A lent core is then not free, and a quota is spent on "
    "nothing. Unset it.",
)


def thread_counts(env: Mapping[str, str], threads: int) -> dict[str, str]:
    """A count for each runtime. The user's own is a cap, and OMP_NUM_THREADS caps them all."""
    threads = min(threads, thread_cap(env) or threads)
    return {name: str(min(threads, thread_cap(env, name) or threads)) for name in THREAD_COUNTS}


def check_variables(env: Mapping[str, str], budget: int) -> list[Finding]:
    findings = [*_binding(env), *_counts(env, budget)]
    spinning = [k for k, words in _ENDLESS_SPIN.items() if env.get(k, "").strip().lower() in words]
    if spinning:
        message = (
            f"With {_shown(env, spinning)}, idle threads spin without end. They use up a quota, "
            "and slow whoever shares or borrows their cores."
        )
        findings.append(THREADS_SPIN.warning(message, _unset(spinning)))
    return findings


def _binding(env: Mapping[str, str]) -> list[Finding]:
    names = list(binding_variables(env))
    message = (
        f"With {_shown(env, names)}, OpenMP pins threads by itself. Every worker then chooses the "
        "same CPUs, and does not follow a new plan."
    )
    fix = f"{_unset(names)} To choose CPUs, give --cpus."
    return [OPENMP_BINDS.warning(message, fix)] if names else []


def _counts(env: Mapping[str, str], budget: int) -> list[Finding]:
    findings, cores = [], counted(budget, "compute thread")
    counts = {name: thread_cap(env, name) for name in THREAD_COUNTS if env.get(name, "").strip()}
    if invalid := [name for name, count in counts.items() if not count and env[name] != "0"]:
        message = f"{_shown(env, invalid)} is no thread count. A runtime ignores it, or fails."
        findings.append(THREAD_COUNT_INVALID.warning(message, _unset(invalid)))
    if over := [name for name, count in counts.items() if count and count > budget]:
        message = f"{_shown(env, over)} is over the budget: all workers together have {cores}."
        findings.append(THREAD_COUNT_OVER_BUDGET.warning(message, _unset(over)))
    if (counts.get("OMP_NUM_THREADS") or budget) < budget:
        message = (
            f"{_shown(env, ['OMP_NUM_THREADS'])} caps each worker, also while others are idle. "
            f"There is room for {cores}."
        )
        findings.append(THREAD_COUNT_CAPS.note(message, _unset(["OMP_NUM_THREADS"])))
    return findings


def _shown(env: Mapping[str, str], names: list[str]) -> str:
    return " and ".join(f"{name}={env[name][:60]}" for name in names)


def _unset(names: list[str]) -> str:
    return f"Run `unset {' '.join(names)}`."
