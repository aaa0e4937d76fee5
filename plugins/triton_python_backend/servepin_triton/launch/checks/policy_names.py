"""Policies that are named but not defined, or defined but not named. Triton reports neither."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import Finding, FindingCode

from ...config.host_policy import undefined_policy
from ..deployment import Deployment

POLICY_UNUSED = FindingCode(
    "triton-policy-unused",
    "A `--host-policy` flag defines a policy that no instance group in the repository uses, "
    "so it has no effect. Name it in `host_policy`, or call it `cpu`, `model` or `gpu_N`, "
    "which groups without a `host_policy` use.",
)


def check_policy_names(deployment: Deployment) -> Iterator[Finding]:
    repository = deployment.repository
    for model, group, name in repository.policy_uses():
        if group.host_policy and name not in deployment.policies:
            finding = undefined_policy(model.name, name, deployment.policies)
            yield deployment.about_model(model.name, finding)
    for name in deployment.policies:
        if repository.all_models_known and not repository.users_of(name):
            yield POLICY_UNUSED.warning(
                f"No instance group uses the host policy {name!r}, so it has no effect.",
                f'Add host_policy: "{name}" to an instance_group. A group without one uses the '
                "policy cpu, model or gpu_N, by its kind.",
            )
