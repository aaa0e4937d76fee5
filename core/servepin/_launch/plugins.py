"""Finding the plugins, and the one that knows a command."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pluggy

from .._base.findings import Finding, ServepinError, Severity
from .._base.log import debug
from . import hookspecs
from .explanations import declared_codes
from .generic import plugin as generic
from .model import Launch, Mend, Report

CORE = "generic"  # the name under which the core's own plugin and codes are listed


@functools.cache
def plugin_manager() -> pluggy.PluginManager:
    """A plugin that cannot load is left out with a warning, so that the others still work."""
    manager = pluggy.PluginManager("servepin")
    manager.add_hookspecs(hookspecs)
    manager.register(generic, CORE)
    for name, point in _entry_points().items():
        try:
            manager.register(point.load(), name)
            manager.check_pending()
        except (Exception, SystemExit) as error:
            if manager.has_plugin(name):
                manager.unregister(name=name)
            debug("plugin %r did not load", name, error=error)
            _warn(f"plugin {name!r} is left out: {error}")
    return manager


def _entry_points() -> dict[str, metadata.EntryPoint]:
    """Ours come first, since pluggy asks the last plugin first and an outside one should win."""
    points = [
        (distribution.metadata["Name"] != "servepin", point)
        for distribution in metadata.distributions()
        for point in distribution.entry_points
        if point.group == "servepin"
    ]
    return {point.name: point for _, point in sorted(points, key=lambda pair: pair[0])}


@functools.cache  # says each thing once
def _warn(text: str) -> None:
    print(f"servepin: warning: {text}", file=sys.stderr)


class Server(NamedTuple):
    """A command's kind, and the plugin that recognised it."""

    name: str
    plugin: object

    def ask(self, hook: str, launch: Launch, **arguments: object) -> Any:
        """The plugin's answer. Any exception of its own becomes a ServepinError."""
        return _call(self.plugin, hook, launch=launch, **arguments)

    def check(self, launch: Launch) -> Report:
        answer = self.ask("servepin_check", launch)
        if answer is None:
            return Report(unchecked=[f"the settings of {self.name}"])
        if isinstance(answer, Report):
            return replace(answer, findings=self._findings(answer.findings))
        return Report(self._findings(answer), [f"the command, by the plugin for {self.name}"])

    def mend(self, launch: Launch) -> Mend:
        answer = self.ask("servepin_mend", launch) or Mend(launch.command)
        if isinstance(answer, Mend) and answer.command:
            words = [*answer.command, *answer.env, *answer.env.values()]
            if all(isinstance(word, (str, os.PathLike)) for word in words):
                return replace(answer, findings=self._findings(answer.findings))
        raise self._wrong_answer("a Mend whose command and variables are text")

    def _findings(self, answer: object) -> list[Finding]:
        findings: list[Any] = list(answer) if isinstance(answer, Iterable) else [None]
        if all(isinstance(f, Finding) and f.severity in get_args(Severity) for f in findings):
            return findings
        raise self._wrong_answer("a list of findings, each an error, a warning or a note")

    def _wrong_answer(self, expected: str) -> ServepinError:
        cause = f"The plugin for {self.name} did not return {expected}."
        return ServepinError(cause, "Report it to the plugin's authors.")


def _call(plugin: object, hook: str, **arguments: object) -> Any:
    manager = plugin_manager()
    others = [other for other in manager.get_plugins() if other is not plugin]
    try:
        answer = next(iter(manager.subset_hook_caller(hook, others)(**arguments)), None)
        # A generator runs, and can fail, only when it is read.
        return list(answer) if isinstance(answer, Iterator) else answer
    except ServepinError:
        raise
    except (Exception, SystemExit) as error:
        name = manager.get_name(plugin)
        debug("plugin %r failed in %s", name, hook, error=error)
        raise ServepinError(
            f"The plugin {name!r} failed in {hook}: {type(error).__name__}: {error}",
            "Set SERVEPIN_LOG=debug for a traceback, and report it to the plugin's authors.",
        ) from None


def recognize(launch: Launch) -> Server | None:
    """The server that a plugin takes this command for. A plugin that fails is passed over."""
    for implementation in reversed(plugin_manager().hook.servepin_recognize.get_hookimpls()):
        try:
            if name := _call(implementation.plugin, "servepin_recognize", launch=launch):
                return Server(name, implementation.plugin)
        except ServepinError as error:
            _warn(error.cause)
    return None


def server_for(launch: Launch) -> Server:
    return recognize(launch) or Server(launch.program, generic)


def explanations_by_plugin() -> dict[str, dict[str, str]]:
    """A paragraph for each finding code, under the name of the plugin that gives it."""
    known = {CORE: declared_codes(str(Path(__file__).parent))}
    for implementation in plugin_manager().hook.servepin_explain.get_hookimpls():
        try:
            codes = _call(implementation.plugin, "servepin_explain")
            known[implementation.plugin_name] = dict(codes or {})
        except ServepinError as error:
            _warn(error.cause)
    return known


def explanations() -> dict[str, str]:
    """A paragraph for each finding code."""
    return {code: text for each in explanations_by_plugin().values() for code, text in each.items()}
