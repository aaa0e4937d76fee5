"""Checking a launch, and deriving the command that should start in its place."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._base.findings import Finding, FindingCode, ServepinError
from .._base.log import debug
from .._base.options import disabled
from .._planner.model import Request
from .._planner.scope import scope_of
from .command.launchers import passing_on
from .command.limits import confining, sets_cpus
from .model import OWN_VARIABLES, Launch, Mend, Report
from .plugins import Server, server_for

LAUNCH_UNCHECKED = FindingCode(
    "launch-unchecked",
    "`servepin run` could not read the command or one of its files, or a plugin failed, so it "
    "starts the command unchanged and leaves the verdict to the server. With `--strict` it "
    "refuses instead.",
)
FLAG_DASH = FindingCode(
    "flag-typographic-dash",
    "Word processors and web pages turn `-` and `--` into longer dashes. A program takes a flag "
    "that was pasted from there for a plain argument, and ignores it or exits.",
)
_MISTYPED_FLAG = re.compile(r"[\u2010-\u2015\u2212]+-?[A-Za-z][\w-]{0,60}(?==|$)")


def check(launch: Launch) -> Report:
    """The plugin's report, with what the core knows of the launchers and the options."""
    report = server_for(launch).check(launch)
    checked = [*report.checked]
    if names := [each.name for each in launch.launchers]:
        checked.append(f"the launchers in front of {launch.program} ({', '.join(names)})")
    return Report(
        list(dict.fromkeys([*report.findings, *_own_findings(launch, report.findings)])),
        list(dict.fromkeys(checked)),
        list(dict.fromkeys([*report.unchecked, *launch.launcher_report.unchecked])),
    )


def _own_findings(launch: Launch, of_plugin: Sequence[Finding]) -> list[Finding]:
    findings = list(launch.launcher_report.findings)
    for match in filter(None, map(_MISTYPED_FLAG.match, launch.arguments)):
        if not any(match[0] in finding.message for finding in of_plugin):
            message = f"{match[0]} starts with a typographic dash, so it is not read as a flag."
            findings.append(FLAG_DASH.warning(message, "Type its dashes again, as - or --."))
    if launch.options.cpus or launch.options.node:
        request = Request("", launch.machine.limits, launch.options._replace(gpu=None))
        of_options = scope_of(launch.machine.topology, request).findings
        findings += [finding for finding in of_options if finding.severity != "note"]
    return findings


def mend(launch: Launch, given: Mapping[str, str]) -> Mend:
    """What to start: the plugin's mend behind the launchers, with the findings that still hold.

    `given` are the variables that the user asked for. The result's `mended` has the cured codes.
    """
    made = Mend(launch.command)
    if not disabled(launch.env):
        try:
            made = _mend_and_check_again(server_for(launch), launch)
        except ServepinError as error:
            # The server may read what we cannot, and is the better judge of its own files.
            fix = error.fix or "Run `servepin check` on the command."
            failure = LAUNCH_UNCHECKED.error(f"Nothing is mended: {error.cause}", fix)
            made = replace(made, findings=[failure])
        findings = list(dict.fromkeys([*_own_findings(launch, made.findings), *made.findings]))
        errors = any(finding.severity == "error" for finding in findings)
        made = replace(
            made,
            env={**_absolute_ledger(launch), **made.env},
            findings=findings,
            refuse=made.refuse or (launch.options.strict and errors),
        )
    return _behind_launchers(launch, replace(made, env={**given, **made.env}))


def _mend_and_check_again(server: Server, launch: Launch) -> Mend:
    debug("%s is taken for %s", launch.program, server.name)
    before = after = server.check(launch).findings
    made = server.mend(launch)
    if (mended := _as_it_will_start(launch, made)) != launch:
        after = server.check(mended).findings
    known = {finding.code for finding in before}
    # A note that only the mend brings about describes our own setting, which is no news.
    news = [finding for finding in after if finding.code in known or finding.severity != "note"]
    left = [finding for finding in news if finding.code not in made.mended]
    cured = known - {finding.code for finding in left}
    debug("the mend cures: %s", ", ".join(sorted(cured)) or "nothing")
    return replace(made, findings=[*left, *made.findings], mended=frozenset(cured))


def _as_it_will_start(launch: Launch, made: Mend) -> Launch:
    machine, claim = launch.machine, made.claim
    if claim is not None and claim.confine:
        machine = machine._replace(limits=machine.limits._replace(cpus=claim.placement.cpus))
    command = tuple(made.command)
    return replace(launch.with_env(made.env), command=command, machine=machine, claim=claim)


def _behind_launchers(launch: Launch, made: Mend) -> Mend:
    """Put the launchers back, so that they undo neither our variables nor the claim's mask."""
    own = {name: value for name, value in launch.env.items() if name.startswith(OWN_VARIABLES)}
    launchers = passing_on(launch.launchers, {**own, **made.env})
    if made.claim is not None and made.claim.confine and any(map(sets_cpus, launchers)):
        cpus, cores_in = made.claim.placement.cpus, launch.machine.topology.cores_in
        # Behind a launcher whose CPUs we could not read, ours might be refused.
        are_known = not launch.launcher_report.unchecked
        if are_known and cores_in(cpus) != cores_in(launch.machine.limits.cpus):
            launchers = confining(launchers, cpus)
    words = [word for launcher in launchers for word in launcher.words]
    return replace(made, command=(*words, *made.command))


def _absolute_ledger(launch: Launch) -> dict[str, str]:
    """Workers start in other folders, so a relative ledger would not be one ledger."""
    ledger = launch.env.get("SERVEPIN_DIR", "").strip()
    if ledger and not os.path.isabs(ledger):
        return {"SERVEPIN_DIR": os.path.abspath(ledger)}
    return {}
