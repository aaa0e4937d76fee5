"""Memory policy that the kernel denies, without which no host policy loads."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import Finding, FindingCode
from servepin.hooks import memory_policy_denied

from ..deployment import Deployment

HOW_TO_ALLOW = "In Docker add --cap-add SYS_NICE, in Kubernetes the capability SYS_NICE."
MEMORY_POLICY_DENIED = FindingCode(
    "triton-memory-policy-denied",
    "The kernel refuses `set_mempolicy`, as Docker's default seccomp profile does. Triton "
    "calls it for every instance that has a host policy, even one with only `cpu-cores`, and "
    "the model fails to load. Start the server with `servepin run`, or add `--cap-add SYS_NICE`.",
)
MEMORY_POLICY_UNKNOWN = FindingCode(
    "triton-memory-policy-unknown",
    "With `--root`, the kernel that will run the server cannot be asked whether it allows "
    "memory policy. Run `servepin check` in the container itself, or start the server with "
    "`servepin run`, which does nothing about it where nothing is denied.",
)


def memory_policy_error(deployment: Deployment) -> OSError | None:
    """The error that loading a model with a host policy would meet."""
    matters = deployment.launch.live and deployment.policies_that_may_load()
    return memory_policy_denied() if matters else None


def check_memory_policy(deployment: Deployment) -> Iterator[Finding]:
    names = deployment.policies_that_may_load()
    fix = f"Start the command with `servepin run --`, or allow memory policy. {HOW_TO_ALLOW}"
    if error := memory_policy_error(deployment):
        for name in names:
            users = ", ".join(repr(model.name) for model in deployment.repository.users_of(name))
            # Triton resets the memory policy even where it has set only the CPUs.
            step = "set" if deployment.policies[name].node else "reset"
            message = (
                f"The kernel denies set_mempolicy here, so {users or 'a model'} with the host "
                f'policy {name!r} fails to load: "Unable to {step} NUMA memory policy: '
                f'{error.strerror}".'
            )
            yield deployment.about_policy(name, MEMORY_POLICY_DENIED.error(message, fix))
    elif names and not deployment.launch.live:
        message = (
            "A snapshot does not show whether memory policy is allowed. In a default Docker "
            "container it is not, and no model with a host policy loads."
        )
        yield MEMORY_POLICY_UNKNOWN.note(message, fix)
