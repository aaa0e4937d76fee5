"""Instances that will compete for cores."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import Finding, FindingCode, counted

from ..deployment import Deployment

INSTANCES_EXCEED_CORES = FindingCode(
    "triton-instances-exceed-cores",
    "More instances compute on a set of CPUs than it has cores, or than the quota pays for. "
    "When all are busy they slow each other down. Lower `count`, or widen the policy. A CPU "
    "group of the `onnxruntime` or `tensorflow` backend has two instances unless `count` says "
    "otherwise.",
)
PYTHON_UNPLACED = FindingCode(
    "triton-python-unplaced",
    "A Python model has a policy or several instances, and nothing places them, so they share "
    "all their CPUs. Start the server with `servepin run`. Where the launch cannot be changed, "
    "pack the model with `servepin pack triton`, or derive it from `PinnedModel`.",
)


def check_sharing(deployment: Deployment) -> Iterator[Finding]:
    machine = deployment.machine
    groups = [each for each in deployment.loaded_groups() if each.computes_on_cpus]
    for cpus in dict.fromkeys(each.cpus for each in groups):
        inside = [each for each in groups if each.cpus <= cpus]
        instances = sum(each.instances for each in inside)
        cores = machine._replace(limits=machine.limits._replace(cpus=cpus)).budget
        if instances > cores:
            models = ", ".join(dict.fromkeys(repr(each.model.name) for each in inside))
            quota = f", a quota of {machine.limits.quota:g}" if machine.limits.tight_quotas else ""
            # Each group keeps at least one instance of each version.
            fewest = sum(len(each.model.versions) for each in inside)
            yield INSTANCES_EXCEED_CORES.warning(
                f"{instances} instances of {models} have {counted(cores, 'core')} among them "
                f"(CPUs {cpus}{quota}).",
                f"Lower count in instance_group to {cores} in all, or give them more CPUs."
                if fewest <= cores
                else "Give them more CPUs, or load fewer models, unless they are seldom all busy.",
            )
    for model, _, policy, cpus, instances in groups:
        unplaced = model.backend == "python" and not deployment.is_placed(model)
        if unplaced and (policy.cpus or instances > 1):
            yield PYTHON_UNPLACED.note(
                f"Nothing places the instances of {model.name!r}, so each runs on all of CPUs "
                f"{cpus}, with the thread pools that it chooses.",
                "Start the command with `servepin run --`.",
            )
