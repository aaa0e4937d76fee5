"""The environment variables that make an OpenMP runtime pin threads by itself."""

from __future__ import annotations

from collections.abc import Mapping

_STANDARD = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
_INTEL = "KMP_AFFINITY"
_INTEL_BINDING_TYPES = {"compact", "scatter", "balanced", "explicit", "logical", "physical"}
BINDING_VARIABLES = (*_STANDARD, _INTEL)


def openmp_binds(environ: Mapping[str, str]) -> bool:
    """Whether these variables make every OpenMP runtime, GNU's included, pin its threads."""
    if bind := environ.get("OMP_PROC_BIND", "").strip().lower():
        return bind != "false"
    return bool(environ.get("OMP_PLACES") or environ.get("GOMP_CPU_AFFINITY"))


def binding_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables, with their values, that make some OpenMP runtime pin its threads.

    >>> binding_variables({"KMP_AFFINITY": "verbose,physical", "OMP_PROC_BIND": "false"})
    {'KMP_AFFINITY': 'verbose,physical'}
    """
    names = list(_STANDARD) if openmp_binds(environ) else []
    if _INTEL_BINDING_TYPES & set(environ.get(_INTEL, "").lower().replace(",", " ").split()):
        names.append(_INTEL)
    return {name: environ[name] for name in names if environ.get(name)}


def unbinding(environ: Mapping[str, str]) -> dict[str, str]:
    """The values to set so that no OpenMP runtime pins its threads."""
    values = {"OMP_PROC_BIND": "false"} if openmp_binds(environ) else {}
    if _INTEL in binding_variables(environ):
        values[_INTEL] = "none"
    return values
