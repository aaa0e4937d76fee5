"""The flags that bear on placement, in every spelling that vLLM's parser takes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from servepin import Finding, FindingCode

from .binding import MAX_RANKS
from .config_file import Locate, read_config

BAD_FLAG = FindingCode(
    "vllm-bad-flag",
    "A flag on the command line or in the `--config` file has a name or a value that vLLM refuses "
    "or takes for another, such as `--tp 2`, `-tp2`, the key `tp:`, or a dash that a word "
    "processor has made longer. Write it as the fix says, and check again.",
)
CONFIG_UNREAD = FindingCode(
    "vllm-config-unread",
    "vLLM accepts `--config=FILE` but never opens the file, so all its settings are lost. Write "
    "`--config FILE`. `servepin run` does that for you.",
)


def _count(text: str, least: int = 1) -> int:
    if not least <= int(text) <= MAX_RANKS:
        raise ValueError(text)
    return int(text)


def _index(text: str) -> int:
    return _count(text, least=0)


def _size(text: str) -> int:
    if match := re.fullmatch(r"(\d+)([KMGT])", text.strip()):
        return int(match[1]) << 10 * ("KMGT".index(match[2]) + 1)
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([kmgt])", text.strip()):
        return int(float(match[1]) * 1000 ** ("kmgt".index(match[2]) + 1))
    return int(text)


def _cache_size(text: str) -> int | None:
    if text in ("", "None"):
        return None
    if not 0 <= _size(text) < 1 << 63:
        raise ValueError(text)
    return _size(text)


def _context_length(text: str) -> int | None:
    """-1 and `auto` ask for as many tokens as fit, so the cache need only hold one."""
    if text.lower() in ("-1", "auto"):
        return 1
    return _cache_size(text)


def _fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError(text)
    return float(text)


def parse_ids(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in text.split(","))


_EXPECTED: dict[Callable[[str], Any], str] = {
    _count: f"a whole number from 1 to {MAX_RANKS}",
    _index: f"a whole number from 0 to {MAX_RANKS}",
    _cache_size: "bytes, such as 4G (GiB, whole) or 4.5g (10^9)",
    _context_length: "a number of tokens, such as 8192 or 8K, or auto",
    _fraction: "a number above 0 and at most 1",
    parse_ids: "node ids, such as 0,1",
    str: "a value",
}

# Each flag's key, reader and names. What stands in brackets may be cut short: the part before
# them is the shortest prefix that no other flag of vLLM 0.36 has.
FLAGS: dict[str, tuple[Callable[[str], Any], str]] = {
    "tp": (_count, "--te[nsor-parallel-size] -t[p]"),
    "pp": (_count, "--pi[peline-parallel-size] -pp"),
    "pcp": (_count, "--prefill-c[ontext-parallel-size] -pc[p]"),
    "dp": (_count, "--data-parallel-size -dp"),
    "dp_local": (_index, "--data-parallel-size-[local] -dpl"),
    "dp_rank": (_index, "--data-parallel-ra[nk] -dpn"),
    "dp_backend": (str, "--data-parallel-b[ackend] -dpb"),
    "hosts": (_count, "--nn[odes] -n"),
    "executor": (str, "--distributed-e[xecutor-backend]"),
    "device_ids": (parse_ids, "--device-i[ds]"),
    "cache": (_cache_size, "--kv-cache-mem[ory-bytes]"),
    "utilization": (_fraction, "--gp[u-memory-utilization] --device-m[emory-utilization]"),
    "kv_transfer": (str, "--kv-t[ransfer-config]"),
    "model": (str, "--model"),
    "revision": (str, "--rev[ision]"),
    "download_dir": (str, "--do[wnload-dir]"),
    "dtype": (str, "--dt[ype]"),
    "overrides": (str, "--hf-o[verrides]"),
    "context": (_context_length, "--max-m[odel-len]"),
    "quantization": (str, "--quantization -q"),
    "speculative": (str, "--specu[lative-config] -s[c]"),
    "config_path": (str, "--hf-c[onfig-path]"),
}
_GLUED = re.compile(r"(-(?:n|tp|pp|pcp|dp|dpl))(\d+)")  # argparse takes this of one letter only
# Their keys can also be given one by one, as in `--hf-overrides.rope_theta 5`.
_JSON_FLAGS = ("--kv-transfer-config", "--hf-overrides", "--speculative-config", "-sc")
_LONG_DASH = re.compile("^-?[\u2010-\u2015\u2212]+")  # as documents and chat programs print `-`
_SWITCH = re.compile(r"--(enable|disable|no|skip|trust|enforce|headless)\b")


def _spellings() -> tuple[dict[str, str], dict[str, str]]:
    """The key of each name that vLLM takes, and each full name by its letters alone."""
    taken, by_letters = {}, {}
    for key, (_, names) in FLAGS.items():
        for name in names.split():
            stem, _, rest = name.rstrip("]").partition("[")
            full = stem + rest
            taken.update({full[:end]: key for end in range(len(stem), len(full) + 1)})
            by_letters[full.lstrip("-")] = full
    return taken, by_letters


SPELLINGS, _BY_LETTERS = _spellings()


class Flags(NamedTuple):
    """The flags of one command.

    `values` has the keys of FLAGS that were given, and `others` the names of all other flags.
    `faults` are findings for what vLLM would not take.
    """

    values: dict[str, Any]
    faults: list[Finding]
    others: list[str]


def read_flags(arguments: Sequence[str], locate: Locate) -> Flags:
    """Read the arguments after `serve`, over those of their `--config` file."""
    words = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    flags = Flags({}, [_config_unread(word) for word in words if word.startswith("--config=")], [])
    for word in filter(_LONG_DASH.match, words):
        if finding := _long_dash(word):
            flags.faults.append(finding)
    if words.count("--config") > 1 or words[-1:] == ["--config"]:
        flags.faults.append(
            BAD_FLAG.error("--config takes one file, once.", "Write --config FILE.")
        )
    elif "--config" in words:
        path = locate(words[words.index("--config") + 1])
        from_file, refusals = read_config(path)
        flags.faults.extend(refusals)
        _read(from_file, flags, f" in {path}")
    _read(words, flags, "")
    if words and not words[0].startswith("-"):
        flags.values["model"] = words[0]
    elif late := _late_positionals(words) + list(arguments[len(words) + 1 :]):
        flags.values.setdefault("model", late[0])
    return flags


def _is_flag(word: str) -> bool:
    """As argparse tells flags from values, among which are negative numbers and phrases."""
    return bool(re.fullmatch(r"-[^\d ][^ ]*", word.partition("=")[0]))


def _split(word: str) -> tuple[str, str | None]:
    if glued := _GLUED.fullmatch(word):
        return glued[1], glued[2]
    name, equals, value = word.partition("=")
    if name.startswith("--"):
        name = name.replace("_", "-")
    return name, value if equals else None


def _read(words: Sequence[str], flags: Flags, where: str) -> None:
    for word, following in zip(words, [*words[1:], None]):
        if not _is_flag(word):
            continue
        name, value = _split(word)
        meant = name if name in SPELLINGS else _BY_LETTERS.get(name.lstrip("-").lower())
        if name.partition(".")[0] in _JSON_FLAGS and "." in name:
            flags.values[SPELLINGS[name.partition(".")[0]]] = word
        elif meant is None and name != "--config":
            flags.others.append(name[:60])
        if meant is None:
            continue
        if value is None and not _is_flag(following or ""):
            value = following
        key = SPELLINGS[meant]
        if meant != name or (name != "-n" and _GLUED.fullmatch(word)):
            right = f"{_long_name(key)[2:]}:" if where else meant
            message = f"vLLM does not read {word[:60]}{where} as {_long_name(key)}."
            flags.faults.append(BAD_FLAG.error(message, f"Write `{right} {value or 'VALUE'}`."))
        _store(flags, key, value, f"{name}{where}")


def _store(flags: Flags, key: str, value: str | None, label: str) -> None:
    read = FLAGS[key][0]
    try:
        if value is None:
            raise ValueError
        flags.values[key] = read(value)
    except (ValueError, OverflowError):
        problem = "has no value" if value is None else f"cannot be {value[:60]!r}"
        flags.faults.append(BAD_FLAG.error(f"{label} {problem}.", f"Give {_EXPECTED[read]}."))


def _long_name(key: str) -> str:
    return re.sub(r"[][]", "", FLAGS[key][1].split()[0])


def _late_positionals(words: Sequence[str]) -> list[str]:
    """Words that no flag takes, where a flag is taken to have one value or to be a switch."""
    found, wants_value = [], False
    for word in words:
        if not wants_value and not _is_flag(word):
            found.append(word)
        name, value = _split(word)
        wants_value = _is_flag(word) and value is None and not _SWITCH.match(name)
    return found


def _long_dash(word: str) -> Finding | None:
    """The finding for a flag pasted with a typographic dash, which vLLM takes for text."""
    rest = _LONG_DASH.sub("", word)
    name = re.match(r"[A-Za-z][\w.-]*(?==|$)", rest)
    if not name:
        return None
    meant = ("-" if f"-{name[0]}" in SPELLINGS or len(name[0]) == 1 else "--") + rest
    message = f"vLLM does not read {word[:60]} as a flag: it starts with a long dash, not a hyphen."
    return BAD_FLAG.error(message, f"Write `{meant[:60]}`.")


def _config_unread(word: str) -> Finding:
    return CONFIG_UNREAD.error(
        f"vLLM accepts {word}, but reads the file only when it is an argument of its own.",
        f"Write `--config {shlex.quote(word.partition('=')[2])}`, with a space.",
    )
