"""Claiming cores for a command, and replacing this process with it."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

from .._base.cpuset import CpuSet
from .._base.findings import Finding, ServepinError
from .._ledger.folder import Folder
from .._ledger.members import Member, read_members
from .._ledger.membership import Membership, unusable
from .._planner.model import Request
from .._system.kernel.memory_policy import prefer_nodes
from .._system.kernel.seccomp import skip_memory_policy
from .._system.machine.start_mask import marker
from .._worker.serving.pools import memory_policy_dropped
from .command.limits import sets_cpus
from .model import Claim, Launch, Mend


class Neighbours:
    """The other workers in the ledger. A ledger that cannot be used gives a finding, no error."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._folder = Folder(environ)
        self._seen: list[Member] | None = None
        self.findings: list[Finding] = []

    def __call__(self) -> Sequence[Request]:
        if self._seen is None:
            try:
                self._seen = read_members(self._folder)
            except OSError as error:
                self._seen = []
                self._report_unusable(error)
        return [member.request for member in self._seen]

    def hold(self, launch: Launch, claim: Claim) -> bool:
        """Record the claim. False if the members changed since they were read: plan it again."""
        self()
        known, self._seen = {member.file for member in self._seen or ()}, None
        request = Request(
            claim.name, launch.machine.limits, launch.options, fixed=True, previous=claim.placement
        )
        membership = Membership(self._folder, self.findings.append)
        try:
            if membership.claim(launch.machine.topology, request, known):
                return True
        except OSError as error:
            self._report_unusable(error)
            return True
        membership.close()
        return False

    def _report_unusable(self, error: OSError) -> None:
        self.findings[:] = [unusable(self._folder, error, "The command's cores are not held.")]


def confine(launch: Launch, mend: Mend) -> list[Finding]:
    """Set what the command inherits from this process: mask, memory policy and filter."""
    findings = []
    if mend.claim is not None and mend.claim.confine:
        placement, machine = mend.claim.placement, launch.machine
        if not any(map(sets_cpus, launch.launchers)):  # else the mend has left that to them
            os.sched_setaffinity(0, placement.cpus)
        # Workers below a claim divide the claim: its mask is their limit.
        os.environ.update(marker(placement.cpus, CpuSet()))
        try:
            prefer_nodes(placement.nodes)
        except OSError as error:
            if len(machine.topology.nodes) > 1 or launch.options.node:
                findings.append(memory_policy_dropped(error, "warning"))
    if mend.skip_memory_policy:
        try:
            skip_memory_policy()
        except OSError as error:
            findings.append(memory_policy_dropped(error, "warning"))
    return findings


def execute(mend: Mend) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(mend.command[0], mend.command, {**os.environ, **mend.env})
    except (OSError, ValueError) as error:
        raise ServepinError(
            f"Cannot start {mend.command[0]!r}: {getattr(error, 'strerror', error)}.",
            "Check that it is installed, executable and on PATH, or give its full path.",
        ) from None
