"""The plugin for any other command: Python gets the hook, and a native program a claim."""

from __future__ import annotations

from ..._base.findings import FindingCode, counted
from ..._base.openmp import unbinding
from ..._runtimes.hook import python_hook
from ..command.launchers import is_launcher
from ..hookspecs import hookimpl
from ..model import Claim, Launch, Mend, Report
from .program import Program, is_shell, program_of
from .variables import check_variables, thread_counts

PYTHON_HOOKED = FindingCode(
    "python-hooked",
    "The command is Python or a script, so `servepin run` put a `sitecustomize` on "
    "`PYTHONPATH`. A process joins once it uses a model, and the others are left alone. Your "
    "own `sitecustomize` still runs.",
)
PYTHON_ISOLATED = FindingCode(
    "python-isolated",
    "`-I`, `-E` and `-S` make Python ignore the hook, so its workers cannot be placed one by "
    "one. The command gets a fixed claim, as a native program does. Drop the flag, or call "
    "`servepin.join` in each worker.",
)
CORES_CLAIMED = FindingCode(
    "cores-claimed",
    "A native program cannot follow a new plan, so it holds its cores until it ends, and starts "
    "with their mask and with `OMP_NUM_THREADS` and the like. Without `--cores` or `--node` it "
    "takes all that it can get.",
)
OPENMP_UNBOUND = FindingCode(
    "openmp-unbound",
    "`servepin run` switched OpenMP's own pinning off for this command, since it would undo "
    "each worker's placement. Give `--cpus` to keep the workers on CPUs of your choice.",
)


@hookimpl
def servepin_check(launch: Launch) -> Report:
    program = program_of(launch)
    findings = check_variables(launch.env, launch.machine.budget)
    if program.isolated_by:
        message = (
            f"Python's {program.isolated_by} keeps servepin's hook out, so {program.name} counts "
            "as a native program: all its processes share one fixed claim."
        )
        fix = f"Drop {program.isolated_by}, or call servepin.join() in each worker."
        findings.append(PYTHON_ISOLATED.warning(message, fix))
    unchecked = f"the flags, files and thread pools of {launch.program}, which no plugin knows"
    if is_launcher(program.name) or is_shell(program.name):
        unchecked = f"whatever {program.name} starts: give the server's own command to check it"
    return Report(findings, ["the variables that size and bind thread pools"], [unchecked])


@hookimpl
def servepin_mend(launch: Launch) -> Mend:
    program = program_of(launch)
    return _claim(launch, program) if program.is_native else _hook(launch, program)


def _hook(launch: Launch, program: Program) -> Mend:
    env = python_hook(launch.env)
    message = f"Each Python process of {program.name} that runs a model takes a share of the cores."
    findings = [PYTHON_HOOKED.note(message, "Nothing. See `servepin status`.")]
    if unbound := unbinding(launch.env):
        settings = " and ".join(f"{name}={value}" for name, value in unbound.items())
        message = f"Set {settings}, since servepin pins each worker's threads."
        findings.append(OPENMP_UNBOUND.note(message, "To choose CPUs, give --cpus."))
    return Mend(launch.command, {**env, **unbound}, findings=findings)


def _claim(launch: Launch, program: Program) -> Mend:
    share = launch.share(program.name)
    placement = share.placements[0]
    where = "holds" if placement.pinned else "floats on"
    message = (
        f"{program.name} is a native program. It {where} CPUs {placement.cpus}, with "
        f"{counted(placement.threads, 'thread')}, until it ends."
    )
    fix = "To size its claim, give --cores N or --node N."
    return Mend(
        launch.command,
        thread_counts(launch.env, placement.threads),
        Claim(program.name, placement),
        [*share.findings, CORES_CLAIMED.note(message, fix)],
    )
