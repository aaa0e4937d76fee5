"""The one set of options, and how each is read from code, a config file or the environment."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .cpuset import MAX_ID, CpuSet
from .findings import Finding, FindingCode, ServepinError

MAX_WORKERS = 4096
_GPU = r"\d{1,4}|([\da-f]{1,8}:){1,2}[\da-f]{1,2}\.[0-7]|(GPU|MIG)-[\w/-]{1,80}"
_TRUTHS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
OPTION_UNKNOWN = FindingCode(
    "option-unknown",
    "A key under `servepin:`, or a `servepin_` parameter, is not an option, so it is ignored. "
    "The fix lists the names that are accepted.",
)
OPTION_INVALID = FindingCode(
    "option-invalid",
    "An option has a value that it cannot take, so its default is used. The fix says what is "
    "accepted.",
)


class Options(NamedTuple):
    """What a user may ask for. docs/options.md explains each field; `pin=None` is `auto`."""

    weight: float = 1.0
    cores: int | None = None
    cpus: CpuSet | None = None
    node: CpuSet | None = None
    gpu: str | None = None
    smt: bool = False
    reserve: int = 0
    workers: int | None = None
    pin: bool | None = None
    lend: bool = True
    strict: bool = False

    def as_text(self) -> dict[str, str]:
        """The options that differ from their defaults, as `read_options` reads them back."""
        return {
            name: ("on" if value else "off") if isinstance(value, bool) else str(value)
            for name, value in self._asdict().items()
            if value != self._field_defaults[name]
        }


def _switch(text: str) -> bool:
    return _TRUTHS[text.lower()]


def _whole(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not low <= int(text) <= high:
            raise ValueError(text)
        return int(text)

    return read


def _weight(text: str) -> float:
    if not 0.001 <= float(text) <= 1e6:
        raise ValueError(text)
    return float(text)


def _ids(text: str) -> CpuSet:
    if not text:
        raise ValueError(text)
    return CpuSet.parse(text)


def _gpu(text: str) -> str:
    if not re.fullmatch(_GPU, text, re.IGNORECASE | re.ASCII):
        raise ValueError(text)
    return text


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "weight": (_weight, "a number from 0.001 to 1000000"),
    "cores": (_whole(1, MAX_ID + 1), f"a whole number from 1 to {MAX_ID + 1}"),
    "cpus": (_ids, f"a list of CPUs up to {MAX_ID}, such as 0-3,8"),
    "node": (_ids, "a node or a list of nodes, such as 0 or 0-1"),
    "gpu": (_gpu, "an index, a PCI address or a UUID (GPU-...)"),
    "smt": (_switch, "on or off"),
    "reserve": (_whole(0, MAX_ID), f"a whole number from 0 to {MAX_ID}"),
    "workers": (_whole(1, MAX_WORKERS), f"a whole number from 1 to {MAX_WORKERS}"),
    "pin": (lambda text: None if text.lower() == "auto" else _switch(text), "auto, on or off"),
    "lend": (_switch, "on or off"),
    "strict": (_switch, "on or off"),
}


def _as_text(value: object) -> str:
    if isinstance(value, (list, tuple, set, frozenset, range)):
        return ",".join(_scalar(item) for item, _ in zip(value, range(MAX_ID + 2)))
    return _scalar(value)


def _scalar(value: object) -> str:
    # YAML's aliases can make a small file's nested value too large to print.
    return f"a nested {type(value).__name__}" if isinstance(value, (list, dict)) else str(value)


def read_options(
    values: Mapping[Any, object],
    environ: Mapping[str, str],
    *,
    source: str = "the options",
    also: tuple[str, ...] = (),
) -> tuple[Options, list[Finding]]:
    """Lay `values` over the SERVEPIN_ variables of `environ`.

    A bad name or value is left out and reported; None means not given. `source` says where the
    values were written, and `also` names the keys there that the caller reads itself.
    """
    given: list[tuple[str, object, str]] = [
        (name, environ[variable], variable)
        for name in _READERS
        if environ.get(variable := f"SERVEPIN_{name.upper()}", "").strip()
    ]
    given += [(str(k).strip().lower(), v, f"{k!r} in {source}") for k, v in values.items()]
    chosen, findings = {}, []
    for name, value, label in given:
        if name in also:
            continue
        if name not in _READERS:
            fix = f"Use one of: {', '.join([*_READERS, *also])}."
            findings.append(OPTION_UNKNOWN.error(f"{label} is no option.", fix))
        elif value is not None:
            read, accepted = _READERS[name]
            text = _as_text(value)
            try:
                chosen[name] = read(text.strip())
            except (ValueError, KeyError):
                message = f"{label} cannot be {text[:60]!r}."
                findings.append(OPTION_INVALID.error(message, f"Give {accepted}."))
    return Options(**chosen), findings


def parse_options(values: Mapping[str, object], environ: Mapping[str, str]) -> Options:
    """As `read_options`, for flags and keywords: the first fault is a ServepinError."""
    options, findings = read_options(values, environ)
    if findings:
        raise ServepinError(findings[0].message, findings[0].fix)
    return options


def disabled(environ: Mapping[str, str]) -> bool:
    """Whether SERVEPIN_DISABLE asks every adapter to pass through."""
    return _TRUTHS.get(environ.get("SERVEPIN_DISABLE", "").strip().lower(), False)


def thread_cap(environ: Mapping[str, str], variable: str = "OMP_NUM_THREADS") -> int | None:
    """The thread count that the user's variable allows, if it sets one."""
    outermost = environ.get(variable, "").split(",")[0].strip()
    valid = outermost.isascii() and outermost.isdigit() and len(outermost) < 6
    return (int(outermost) or None) if valid else None
