"""A plugin for `echo` that fails in the hook that BROKEN_HOOK names."""

import os

from servepin.hooks import hookimpl


def fail_in(hook):
    if os.environ["BROKEN_HOOK"] == hook:
        raise FileNotFoundError("a dangling link")


fail_in("import")


@hookimpl
def servepin_recognize(launch):
    fail_in("recognize")
    return "echo"


@hookimpl
def servepin_check(launch):
    fail_in("check")
    yield from ()


@hookimpl
def servepin_mend(launch):
    fail_in("mend")
