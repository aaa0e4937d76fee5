"""Host policies: what the user meant by each --host-policy flag, and what Triton makes of it."""

from __future__ import annotations

import contextlib
import difflib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from servepin import CpuSet, Finding, FindingCode, ServepinError

from . import variables

CORES, NODE = "cpu-cores", "numa-node"
_NEXT_SETTING = re.compile(f"[,; ]+(?=(?:{CORES}|{NODE})=)")
_LEADING_NUMBER = re.compile(r"\s*([+-]?[0-9]{1,20})")
_MAX_VALUE = 1 << 16
POLICY_UNDEFINED = FindingCode(
    "triton-policy-undefined",
    "An instance group names a `host_policy` that no flag defines, often by a misspelling. "
    "Triton loads the model unpinned and says nothing. Correct the name, or add the flag.",
)


class Setting(NamedTuple):
    """One setting of one policy, which is what a single --host-policy flag holds."""

    policy: str
    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.policy},{self.key}={self.value}"


class Policy(NamedTuple):
    """A host policy as the user meant it. A setting that is absent or unreadable is None."""

    name: str
    cpus: CpuSet | None = None
    node: CpuSet | None = None


def split_flag(flag: str) -> list[Setting]:
    """The settings in one flag's value. Triton sees only the first."""
    policy, _, rest = flag.partition(",")
    settings = [Setting(policy, *part.partition("=")[::2]) for part in _NEXT_SETTING.split(rest)]
    if not all(policy and key in (CORES, NODE) and value for _, key, value in settings):
        name = policy[:80] if policy and rest else "NAME"
        raise ServepinError(
            f"Triton does not start with --host-policy={flag[:80]}.",
            f"Write it as in {as_flags(Setting(name, CORES, '0-3'))} "
            f"or {as_flags(Setting(name, NODE, '0'))}",
        )
    return settings


def read_settings(flags: Iterable[str]) -> list[Setting]:
    """The well-formed settings in force. Where one is repeated, the last counts."""
    settings = {}
    for flag in flags:
        with contextlib.suppress(ServepinError):
            settings.update({setting[:2]: setting for setting in split_flag(flag)})
    return list(settings.values())


def read_policies(flags: Iterable[str]) -> dict[str, Policy]:
    policies: dict[str, Policy] = {}
    for name, key, value in read_settings(flags):
        policy = policies.setdefault(name, Policy(name))
        with contextlib.suppress(ServepinError):
            if key == CORES:
                policies[name] = policy._replace(cpus=meant_cores(value))
            else:
                policies[name] = policy._replace(node=triton_node(value))
    return policies


def moved_policies(env: Mapping[str, str]) -> list[str]:
    """The values of the flags that `servepin run` had to take off the command."""
    return [str(flag) for flag in json.loads(env.get(variables.HOST_POLICIES) or "[]")]


def policy_named(policies: Mapping[str, Policy], name: str) -> Policy:
    """The policy of this name. One that no flag defines restricts nothing."""
    return policies.get(name, Policy(name))


def undefined_policy(model: str, name: str, defined: Collection[str]) -> Finding:
    """The finding for a policy that no flag defines. Both `check` and an instance give it."""
    spellings = {known.lower(): known for known in defined}
    close = difflib.get_close_matches(name.lower()[:200], spellings, n=1)
    flag = shlex.quote(f"--host-policy={name},cpu-cores=FIRST-LAST")
    return POLICY_UNDEFINED.error(
        f"Model {model!r} names the host policy {name!r}, which no --host-policy flag defines. "
        "Triton ignores it without a word.",
        f'Write host_policy: "{spellings[close[0]]}", or add {flag}' if close else f"Add {flag}",
    )


def as_flags(*settings: Setting) -> str:
    """The flags that give these settings, quoted for a shell."""
    return shlex.join(f"--host-policy={setting}" for setting in settings)


def _leading_number(text: str) -> int:
    """The number at the start of `text`. Triton's std::stoi drops whatever follows it."""
    if found := _LEADING_NUMBER.match(text):
        return int(found[1])
    raise ServepinError(f"{text[:40]!r} is not a number.")


def triton_node(value: str) -> CpuSet:
    return CpuSet([_leading_number(value)])


def triton_cores(value: str) -> CpuSet:
    """The CPUs as Triton reads them: each item runs up to the number after the next dash."""
    if len(value) > _MAX_VALUE:
        raise ServepinError(f"The value is longer than {_MAX_VALUE} characters.")
    ranges, start = [], 0
    for item in value.split(","):
        dash = value.find("-", start)
        if dash < 0:
            raise ServepinError(f"{item[:40]!r} is not a range.")
        low, high = _leading_number(item), _leading_number(value[dash + 1 : dash + 40])
        if low <= high:
            ranges.append(CpuSet.parse(f"{low}-{high}"))
        start += len(item) + 1
    return CpuSet.union(ranges)


def meant_cores(value: str) -> CpuSet:
    """The value as a kernel CPU list, which is what people write, or else as Triton reads it."""
    try:
        return CpuSet.parse(value.rstrip(", ")) or triton_cores(value)
    except ServepinError as error:
        with contextlib.suppress(ServepinError):
            if cores := triton_cores(value):
                return cores
        raise error


def write_cores(cpus: CpuSet) -> str:
    """The CPUs in Triton's syntax, in which a single CPU is a range too: `0-0,4-7`."""
    return ",".join(item if "-" in item else f"{item}-{item}" for item in str(cpus).split(","))


def reachable_cpus() -> CpuSet:
    """The CPUs that a policy can get here. The cpuset limits them; an affinity mask does not."""
    mask = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), 1024)))
        return CpuSet(os.sched_getaffinity(0))
    finally:
        os.sched_setaffinity(0, mask)
