"""--host-policy values that Triton refuses, or reads otherwise than they were meant."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import CpuSet, Finding, FindingCode, ServepinError

from ...config.host_policy import (
    CORES,
    NODE,
    Setting,
    as_flags,
    meant_cores,
    read_settings,
    split_flag,
    triton_cores,
    triton_node,
    write_cores,
)
from ..deployment import Deployment

FLAG_MALFORMED = FindingCode(
    "triton-flag-malformed",
    "A `--host-policy` flag is not `NAME,SETTING=VALUE`, or its setting is neither "
    "`cpu-cores` nor `numa-node`. Triton exits at once. Correct the flag.",
)
SETTINGS_JOINED = FindingCode(
    "triton-settings-joined",
    "One `--host-policy` flag holds two settings. Triton takes the second for part of the "
    "first one's value, and drops it or fails. Give a flag for each; `servepin run` does.",
)
CORES_MISREAD = FindingCode(
    "triton-cores-misread",
    "`cpu-cores` takes only ranges. Triton refuses `5`, and reads `0,4-7` as `0-7`. Write "
    "`5-5` and `0-0,4-7`; `servepin run` does.",
)
VALUE_INVALID = FindingCode(
    "triton-value-invalid",
    "A `cpu-cores` or `numa-node` value is no number, is a reversed range, or is past the "
    "largest id, 8191. A model that uses the policy does not load. Correct the value.",
)
VALUE_CUT_SHORT = FindingCode(
    "triton-value-cut-short",
    "Triton drops whatever follows a number, so `numa-node=0,1` means node 0 and "
    "`cpu-cores=0-7:2` means `0-7`. Write what should hold, with one node for each policy.",
)


def check_policy_values(deployment: Deployment) -> Iterator[Finding]:
    for flag in deployment.command.host_policies:
        try:
            settings = split_flag(flag)
        except ServepinError as error:
            yield FLAG_MALFORMED.error(error.cause, error.fix)
            continue
        if len(settings) > 1:
            message = f"Triton reads one setting in each flag, so it misreads {flag[:80]!r}."
            finding = SETTINGS_JOINED.error(message, f"Write {as_flags(*settings)}")
            yield deployment.about_policy(settings[0].policy, finding)
    for setting in read_settings(deployment.command.host_policies):
        if fault := _check_setting(setting):
            yield deployment.about_policy(setting.policy, fault)


def misreading(value: str) -> str | None:
    """What Triton does with a cpu-cores value, if that is not what the value means."""
    meant = meant_cores(value)
    try:
        read = triton_cores(value)
    except ServepinError:
        return "is refused by Triton, which takes only ranges"
    return None if read == meant else f"is read by Triton as CPUs {read or 'none'}, not {meant}"


def _check_setting(setting: Setting) -> Finding | None:
    try:
        return _check_cores(setting) if setting.key == CORES else _check_node(setting)
    except ServepinError as error:
        example = setting._replace(value="0-3,8-8" if setting.key == CORES else "0")
        message = f"{_quoted(setting)} cannot be used: {error.cause}"
        return VALUE_INVALID.error(message, f"Write it as in {as_flags(example)}")


def _check_cores(setting: Setting) -> Finding | None:
    meant = write_cores(meant_cores(setting.value))
    if fault := misreading(setting.value):
        fix = f"Write {as_flags(setting._replace(value=meant))}"
        return CORES_MISREAD.error(f"{_quoted(setting)} {fault}.", fix)
    try:
        CpuSet.parse(setting.value)
    except ServepinError:
        return _cut_short(setting, meant)
    return None


def _check_node(setting: Setting) -> Finding | None:
    node = triton_node(setting.value)
    return None if setting.value.strip().isdecimal() else _cut_short(setting, str(node))


def _cut_short(setting: Setting, read: str) -> Finding:
    return VALUE_CUT_SHORT.error(
        f"Triton reads {_quoted(setting)} as {read}, and drops the rest without a word.",
        f"Write {as_flags(setting._replace(value=read))}"
        + (" and give each other node a policy of its own" if setting.key == NODE else ""),
    )


def _quoted(setting: Setting) -> str:
    return f"{setting.key}={setting.value[:80]} of the host policy {setting.policy!r}"
