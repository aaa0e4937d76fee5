"""Turning an instance's group, policy and parameters into a worker."""

from __future__ import annotations

import os
import sys

import servepin
from servepin import Finding, FindingCode, Framework, Worker

from ..config import variables
from ..config.host_policy import Policy, undefined_policy
from .applied_policy import ServerProcess, find_policy, reset_mask
from .instance import Instance
from .reporting import log_finding

POLICY_UNREAD = FindingCode(
    "triton-policy-unread",
    "An instance could not read the server's command line under `/proc`, where the host "
    "policies are. It divides the CPUs that Triton started it on. To be explicit, set "
    "`servepin_cpus` or `servepin_node` in `parameters`.",
)


def join(instance: Instance) -> tuple[Worker, str]:
    """Place this process, and return its worker and the name of its host policy."""
    policy, revision, findings = Policy(""), "", []
    if sys.platform == "linux" and not servepin.disabled(os.environ):
        try:
            server, revision = ServerProcess(), instance.revision
            policy = find_policy(instance, server)
            if servepin.current_worker() is None:
                reset_mask(policy, server)
            named = [group.host_policy for group in instance.groups]
            if policy.name in named and policy.name not in server.policies:
                findings.append(undefined_policy(instance.model, policy.name, server.policies))
        except Exception as error:
            findings.append(_policy_unread(instance, error))
    framework = Framework(
        {"cpus": policy.cpus, "node": policy.node, **instance.options},
        source=f"the servepin_ parameters of model {instance.model!r}",
        workers=instance.groups[0].instances if instance.groups else None,
        revision=revision,
        log=log_finding,
        findings=findings,
        gpu=instance.gpu,
        own_variables=tuple(os.environ.get(variables.SET_FOR_NATIVE_BACKENDS, "").split()),
    )
    return servepin.join(instance.worker_name, framework=framework), policy.name


def _policy_unread(instance: Instance, error: Exception) -> Finding:
    return POLICY_UNREAD.warning(
        f"The host policy of instance {instance.name} cannot be read ({error!r}), so it divides "
        "the CPUs that it was started on.",
        "Set the parameter servepin_cpus or servepin_node in config.pbtxt.",
    )
