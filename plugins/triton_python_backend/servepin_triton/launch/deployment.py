"""Everything that is known of a server before it starts."""

from __future__ import annotations

import functools
from typing import NamedTuple

from servepin import CpuSet, Finding
from servepin.hooks import Launch, python_hook

from ..config.command_line import CommandLine
from ..config.host_policy import Policy, moved_policies, policy_named, reachable_cpus, read_policies
from ..config.model_config import InstanceGroup
from .repository import Model, Repository


class LoadedGroup(NamedTuple):
    """A group that the server loads, with its policy and the CPUs that this leaves it.

    A GPU group has an entry for each of its policies, whose `instances` count all its devices.
    """

    model: Model
    group: InstanceGroup
    policy: Policy
    cpus: CpuSet
    instances: int

    @property
    def computes_on_cpus(self) -> bool:
        return self.group.kind != "GPU" and not self.group.passive


class Deployment:
    """A launch with its flags and its models read.

    `reachable_cpus` are those that a policy can get, which may exceed the affinity mask.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch, self.machine = launch, launch.machine
        self.command = CommandLine(launch.arguments)
        self.policies = read_policies(self.command.host_policies or moved_policies(launch.env))
        self.repository = Repository(launch, self.command)
        self.reachable_cpus = reachable_cpus() if launch.live else launch.machine.limits.cpus

    def is_placed(self, model: Model) -> bool:
        """Whether the model's instances join servepin, by their own code or through `run`."""
        return model.backend == "python" and (model.imports_servepin or self._is_under_run)

    @functools.cached_property
    def _is_under_run(self) -> bool:
        return python_hook(self.launch.env).items() <= self.launch.env.items()

    def policies_that_may_load(self) -> list[str]:
        """The policies that Triton applies to a model, or might to one that is not here yet."""
        if not self.command.host_policies:
            return []
        if not self.repository.all_models_known or self.command.control_mode != "none":
            return list(self.policies)
        return [name for name in self.policies if self.repository.users_of(name)]

    def about_model(self, name: str, finding: Finding) -> Finding:
        """The finding, as a warning at most if the server starts without this model."""
        if finding.severity != "error" or self.repository.loads_at_start(name):
            return finding
        message = f"{finding.message} The model is not loaded at the start."
        return finding._replace(severity="warning", message=message)

    def about_policy(self, name: str, finding: Finding) -> Finding:
        """The finding, as a warning at most if no model uses this policy at the start.

        Triton reads a policy's values only when it loads an instance that has the policy.
        """
        repository = self.repository
        used = any(repository.loads_at_start(model.name) for model in repository.users_of(name))
        if finding.severity != "error" or used or not repository.all_models_known:
            return finding
        return finding._replace(severity="warning")

    def loaded_groups(self) -> list[LoadedGroup]:
        """The groups that run together. If explicit control names no model, any may be loaded."""
        loaded = []
        for model, group, name in self.repository.policy_uses():
            if self.repository.loads_at_start(model.name) or not self.command.startup_models:
                policy = policy_named(self.policies, name)
                cpus = (policy.cpus or CpuSet()) & self.reachable_cpus or self.machine.limits.cpus
                if policy.node and self.is_placed(model):
                    cpus = cpus & self.machine.topology.cpus_of(policy.node) or cpus
                devices = sum(group.policy_name(device) == name for device in group.gpus)
                instances = group.instances * max(1, devices)
                loaded.append(LoadedGroup(model, group, policy, cpus, instances))
        return loaded
