"""Running the `servepin` command inside the test's own process, which is quick."""

import json
import shlex

from click.testing import CliRunner

from servepin._cli import servepin


def invoke(*arguments, env=None):
    """click's result. A ServepinError is raised. Never use it for `run` without --dry-run."""
    words = list(map(str, arguments))
    return CliRunner().invoke(servepin, words, env=env, catch_exceptions=False)


def checked(root, command, *flags, env=None):
    """The JSON of `check` for a command line, on the machine at `root`."""
    return _json("check", *flags, "--root", root, "--", *shlex.split(command), env=env)


def mended(root, command, *flags, env=None):
    """The JSON of `run --dry-run` for a command line, on the machine at `root`."""
    arguments = ["--dry-run", *flags, "--root", root, "--", *shlex.split(command)]
    return _json("run", *arguments, env=env)


def _json(subcommand, *arguments, env):
    return json.loads(invoke(subcommand, "--json", *arguments, env=env).stdout)


def codes(report, *severities):
    """The codes of a report's findings, or of those that have one of these severities."""
    return [f["code"] for f in report["findings"] if not severities or f["severity"] in severities]
