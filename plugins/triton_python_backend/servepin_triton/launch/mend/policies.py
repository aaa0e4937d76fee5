"""Making host policies load: in Triton's spelling, and where memory policy is denied."""

from __future__ import annotations

import json
from collections.abc import Sequence

from servepin import Finding, FindingCode, ServepinError
from servepin.hooks import Launch, Mend, can_skip_memory_policy

from ...config import variables
from ...config.command_line import HOST_POLICY
from ...config.host_policy import (
    CORES,
    Setting,
    as_flags,
    read_settings,
    split_flag,
    write_cores,
)
from ..checks.memory_policy import HOW_TO_ALLOW, MEMORY_POLICY_DENIED, memory_policy_error
from ..checks.policy_limits import usable_nodes
from ..checks.policy_values import misreading
from ..deployment import Deployment

FLAGS_REWRITTEN = FindingCode(
    "triton-flags-rewritten",
    "`servepin run` rewrote `--host-policy` flags whose meaning was plain but which Triton "
    "would refuse or misread. Copy the new flags into your command.",
)
SETTING_DROPPED = FindingCode(
    "triton-setting-dropped",
    "A policy asks only for CPUs, or for a node, that this container does not have, so its "
    "models could not load. `servepin run` left the setting out. Correct it, or use `--strict` "
    "to refuse such a command.",
)
MEMORY_BINDING_DROPPED = FindingCode(
    "triton-memory-binding-dropped",
    "`servepin run` let the host policies load where memory policy is denied. Memory is not "
    "bound to `numa-node`; each page lands on the node of the CPU that first writes it, which "
    "for a pinned instance is the same node. `--cap-add SYS_NICE` brings the binding back.",
)
POLICY_DROPPED = FindingCode(
    "triton-policy-dropped",
    "Memory policy is denied and no seccomp filter can be installed, so `servepin run` took "
    "the `--host-policy` flags off the command. Only Python-backend models still follow them. "
    "Add `--cap-add SYS_NICE`, or serve this model with the drop-in.",
)


def mend_policies(deployment: Deployment) -> Mend:
    launch, flags = deployment.launch, deployment.command.host_policies
    try:
        were_joined = sum(len(split_flag(flag)) for flag in flags) > len(flags)
    except ServepinError:
        return Mend(launch.command)  # Triton names the malformed flag and exits
    given = read_settings(flags)
    kept = [_respelt(deployment, setting) for setting in given if _can_be_met(deployment, setting)]
    findings = [_dropped(deployment, each) for each in given if not _can_be_met(deployment, each)]
    if were_joined or kept != given:
        launch = _with_policies(launch, kept)
    if were_joined or set(kept) - set(given):
        message = f"The host policies are rewritten as Triton needs them: {as_flags(*kept)}"
        findings.append(FLAGS_REWRITTEN.note(message, f"Write {as_flags(*kept)}"))
    error = memory_policy_error(deployment) if kept else None
    if error is None:
        return Mend(launch.command, findings=findings)
    if can_skip_memory_policy():
        findings.append(_binding_dropped(error, "Triton still applies cpu-cores."))
        mended = frozenset({MEMORY_POLICY_DENIED.code})
        return Mend(launch.command, findings=findings, mended=mended, skip_memory_policy=True)
    outcome = "No filter can be installed, so the policies go to the Python instances directly."
    findings += [_binding_dropped(error, outcome), *_left_unpinned(deployment)]
    env = {variables.HOST_POLICIES: json.dumps([str(setting) for setting in kept])}
    return Mend(_with_policies(launch, []).command, env, findings=findings)


def _with_policies(launch: Launch, settings: Sequence[Setting]) -> Launch:
    """With these settings where the first --host-policy flag stood, in place of all such flags."""
    first = min((flag.start for flag in launch.find_flags(HOST_POLICY)), default=0)
    rest = launch.without_flag(HOST_POLICY).arguments
    flags = (f"--host-policy={setting}" for setting in settings)
    return launch.with_arguments((*rest[:first], *flags, *rest[first:]))


def _respelt(deployment: Deployment, setting: Setting) -> Setting:
    cpus = deployment.policies[setting.policy].cpus
    if setting.key == CORES and cpus and misreading(setting.value):
        return setting._replace(value=write_cores(cpus))
    return setting


def _can_be_met(deployment: Deployment, setting: Setting) -> bool:
    """A value that cannot be read is left for Triton to refuse."""
    policy = deployment.policies[setting.policy]
    if setting.key == CORES:
        return policy.cpus is None or bool(policy.cpus & deployment.reachable_cpus)
    return policy.node is None or policy.node <= usable_nodes(deployment)


def _dropped(deployment: Deployment, setting: Setting) -> Finding:
    usable = deployment.reachable_cpus if setting.key == CORES else usable_nodes(deployment)
    finding = SETTING_DROPPED.error(
        f"{as_flags(setting)} cannot be met, since the usable "
        f"{'CPUs' if setting.key == CORES else 'nodes'} are {usable}. It is dropped, so that its "
        "models load.",
        f"Give a value within {usable}, or use `servepin run --strict` to refuse the command.",
    )
    return deployment.about_policy(setting.policy, finding)


def _binding_dropped(error: OSError, outcome: str) -> Finding:
    return MEMORY_BINDING_DROPPED.warning(
        f"The kernel denies memory policy here ({error.strerror}), so the binding of memory to "
        f"numa-node is dropped: pages land on the node of the CPU that writes them. {outcome}",
        f"To bring the binding back, allow memory policy. {HOW_TO_ALLOW}",
    )


def _left_unpinned(deployment: Deployment) -> list[Finding]:
    return [
        POLICY_DROPPED.error(
            f"Model {model.name!r} does not run through servepin, so it loses the host policy "
            f"{name!r} and runs on any CPU.",
            HOW_TO_ALLOW,
        )
        for name in deployment.policies
        for model in deployment.repository.users_of(name)
        if not deployment.is_placed(model)
    ]
