"""What a plugin implements, to teach `servepin check`, `run` and `fix` about a server.

A plugin is a module under the `servepin` entry point, with functions marked `@hookimpl`. A
function may take fewer arguments than its hook offers. Only the plugin that recognises a
command is asked to check and mend it. Input that cannot be read raises `ServepinError`.
"""

from ._base.openmp import binding_variables as openmp_binding
from ._launch.command.container_paths import ContainerPath
from ._launch.command.launchers import Launcher
from ._launch.explanations import declared_codes
from ._launch.hookspecs import (
    hookimpl,
    hookspec,
    servepin_check,
    servepin_explain,
    servepin_fix,
    servepin_mend,
    servepin_pack_command,
    servepin_recognize,
    servepin_set_workers,
)
from ._launch.model import Claim, FileEdit, Launch, Mend, Report, Trial, TrialLaunch
from ._runtimes.hook import python_hook
from ._system.kernel.memory_policy import memory_policy_denied
from ._system.kernel.seccomp import can_skip_memory_policy

__all__ = [
    "Claim",
    "ContainerPath",
    "FileEdit",
    "Launch",
    "Launcher",
    "Mend",
    "Report",
    "Trial",
    "TrialLaunch",
    "can_skip_memory_policy",
    "declared_codes",
    "hookimpl",
    "hookspec",
    "memory_policy_denied",
    "openmp_binding",
    "python_hook",
    "servepin_check",
    "servepin_explain",
    "servepin_fix",
    "servepin_mend",
    "servepin_pack_command",
    "servepin_recognize",
    "servepin_set_workers",
]
