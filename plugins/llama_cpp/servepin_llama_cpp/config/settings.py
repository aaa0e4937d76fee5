"""The flags and variables of llama-server that bear on threads, CPUs and memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from servepin import CpuSet, Finding, FindingCode
from servepin.hooks import Launch

Value = TypeVar("Value")
MAX_CPUS = 512  # the size of llama.cpp's CPU mask
BAD_FLAG = FindingCode(
    "llama-bad-flag",
    "llama-server exits on this flag or variable. It takes a flag's value only as the next "
    "argument, never after `=` or joined to the flag, and it reads a `LLAMA_ARG_` variable even "
    "where a flag overrides it.",
)


class Setting(NamedTuple):
    """The flags that give one setting, and the variable that does where no flag is given."""

    flags: tuple[str, ...]
    variable: str = ""


def _setting(flags: str, variable: str = "") -> Setting:
    """The server takes `_` for `-` inside a long flag."""
    names = flags.split()
    underscored = [name[:2] + name[2:].replace("-", "_") for name in names]
    return Setting(tuple(dict.fromkeys([*names, *underscored])), variable)


THREADS = _setting("--threads -t", "LLAMA_ARG_THREADS")
# Each of the others is as large as THREADS unless it is given.
THREAD_COUNTS = (
    THREADS,
    _setting("--threads-batch -tb"),
    _setting("--threads-draft -td --spec-draft-threads"),
    _setting("--threads-batch-draft -tbd --spec-draft-threads-batch"),
)
_MASKS = _setting("--cpu-mask -C --cpu-mask-batch -Cb")
_RANGES = _setting("--cpu-range -Cr --cpu-range-batch -Crb")
_NUMA = _setting("--numa", "LLAMA_ARG_NUMA")
_MODEL = _setting("--model -m", "LLAMA_ARG_MODEL")
_GPU_LAYERS = _setting("--n-gpu-layers --gpu-layers -ngl", "LLAMA_ARG_N_GPU_LAYERS")
_DOWNLOADS = (
    _setting("--hf-repo -hf -hfr", "LLAMA_ARG_HF_REPO"),
    _setting("--model-url -mu", "LLAMA_ARG_MODEL_URL"),
    _setting("--docker-repo -dr", "LLAMA_ARG_DOCKER_REPO"),
)
_PRINTS_AND_EXITS = _setting(
    "--help -h --usage --version --license --list-devices --cache-list -cl --completion-bash"
)


class Count(NamedTuple):
    """A thread count that the user gave. `source` is the flag or variable that gave it."""

    setting: Setting
    source: str
    given: int


class Settings:
    """What a llama-server command asks for. `faults` are what would make the server exit."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.faults: list[Finding] = []
        self.serves = not launch.has_flag(*_PRINTS_AND_EXITS.flags)
        self.counts = [
            Count(setting, source, given)
            for setting in THREAD_COUNTS
            for source, given in self._read(setting, _integer, "a whole number", "4")[-1:]
        ]
        masks = self._read(_MASKS, _mask, "a hexadecimal mask", "0xf")
        masks += self._read(_RANGES, _range, f"a range of CPUs below {MAX_CPUS}", "0-3")
        self.mask = CpuSet.union(cpus for _, cpus in masks)
        self.mask_flags = list(dict.fromkeys(source for source, _ in masks))
        strategies = self._read(_NUMA, _strategy, "distribute, isolate or numactl", "numactl")
        self.numa_source, self.numa = strategies[-1] if strategies else ("", "")
        self.model = self._text(_MODEL)
        self.gpu_layers = self._text(_GPU_LAYERS)
        self.is_router = not self.model and not any(map(self._text, _DOWNLOADS))

    @property
    def has_main_count(self) -> bool:
        return any(count.setting == THREADS for count in self.counts)

    def _text(self, setting: Setting) -> str:
        values = self._read(setting, str, "a value", "VALUE")
        return values[-1][1] if values else ""

    def _read(
        self, setting: Setting, parse: Callable[[str], Value], expected: str, example: str
    ) -> list[tuple[str, Value]]:
        """Each source and its value, in the order in which the server applies them."""
        launch, values = self._launch, []
        given: list[tuple[str, str | None]] = []
        if setting.variable and setting.variable in launch.env:
            given.append((setting.variable, launch.env[setting.variable]))
        for flag in launch.find_flags(*setting.flags):
            given.append((flag.name, flag.value))
            if (word := launch.arguments[flag.start]) != flag.name:
                message = f"llama-server takes {word[:60]} for an unknown flag, and exits."
                self.faults.append(BAD_FLAG.error(message, f"Write `{flag.name} {flag.value}`."))
        for source, text in given:
            try:
                if text is None:
                    raise ValueError
                values.append((source, parse(text)))
            except ValueError:
                problem = "has no value" if text is None else f"cannot be {text[:60]!r}"
                written = f"{source}{'=' if source == setting.variable else ' '}{example}"
                fix = f"Give {expected}, as in `{written}`."
                self.faults.append(BAD_FLAG.error(f"{source} {problem}.", fix))
        return values


def _integer(text: str) -> int:
    """As C++'s stoi, which stops at the first character that is no digit."""
    match = re.match(r"\s*[+-]?\d+", text, re.ASCII)
    if match is None or not -(2**31) <= int(match[0]) < 2**31:
        raise ValueError(text)
    return int(match[0])


def _mask(text: str) -> CpuSet:
    digits = text.removeprefix("0x")[: MAX_CPUS // 4]
    if not re.fullmatch(r"[0-9a-fA-F]*", digits):
        raise ValueError(text)
    return CpuSet.from_mask(digits)


def _range(text: str) -> CpuSet:
    """Either end may be left out."""
    first, dash, last = text.partition("-")
    low, high = _integer(first or "0"), _integer(last or str(MAX_CPUS - 1))
    if not dash or not (0 <= low < MAX_CPUS and 0 <= high < MAX_CPUS):
        raise ValueError(text)
    return CpuSet(range(low, high + 1))


def _strategy(text: str) -> str:
    if text not in ("", "distribute", "isolate", "numactl"):
        raise ValueError(text)
    return text or "distribute"
