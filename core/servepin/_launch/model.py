"""The values that the core and a plugin exchange: a launch, a report on it, and its changes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from .._base.cpuset import CpuSet
from .._base.findings import Finding
from .._base.formats.flags import Flag, end_of_flags, find_flags, full_name
from .._base.options import Options
from .._planner.model import Placement, Plan, Request
from .._planner.plan import plan
from .._system.machine.gpus import gpu_node
from .._system.machine.model import Machine
from .command import python
from .command.container_paths import ContainerPath, to_local
from .command.launchers import Launcher, environment_after, split_launchers
from .command.limits import Narrowing

OWN_VARIABLES = "SERVEPIN_"


@dataclass
class Report:
    """What a check found, and short phrases for what it did and did not look at."""

    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def server_version(
        self, launch: Launch, server: str, *, found: str | None, assumed: str
    ) -> str:
        """Record and return the version to go by: the user's, else `found`, else `assumed`."""
        if launch.server_version:
            self.checked.append(f"{server} {launch.server_version} (from --server-version)")
        elif found:
            self.checked.append(f"{server} {found} (installed)")
        else:
            self.unchecked.append(
                f"the installed version of {server} ({assumed} is assumed; give --server-version)"
            )
        return launch.server_version or found or assumed


@dataclass(frozen=True)
class Claim:
    """Cores to hold in the ledger for as long as the command runs.

    With `confine`, the command also starts with the placement's mask and memory policy.
    """

    name: str
    placement: Placement
    confine: bool = True


@dataclass(frozen=True)
class Launch:
    """A program's command, and the place where it would start.

    `command` leaves out the `launchers` in front of it, such as `env` or `taskset`; `env`, `cwd`
    and `machine` are as the program will find them after those. `options` are the flags of `run`
    over the SERVEPIN_ variables. With `--root`, `live` is false, and nothing about CPUs, memory
    or the kernel may be taken from this machine. `claim` is set when a mend is checked again.
    """

    command: tuple[str, ...]
    env: Mapping[str, str]
    machine: Machine
    options: Options = field(default_factory=Options)
    cwd: Path = field(default_factory=Path.cwd)
    live: bool = True
    neighbours: Callable[[], Sequence[Request]] = tuple
    launchers: tuple[Launcher, ...] = ()
    launcher_report: Report = field(default_factory=Report, compare=False)
    container_paths: tuple[ContainerPath, ...] = ()
    server_version: str | None = None
    claim: Claim | None = None

    @classmethod
    def parse(
        cls,
        words: Sequence[str],
        env: Mapping[str, str],
        machine: Machine,
        *,
        cwd: Path | None = None,
        cpuset: CpuSet | None = None,
        **fields: Any,
    ) -> Launch:
        """The launch of a whole command line, with its launchers taken off and applied.

        `cpuset` holds the CPUs that a launcher can reach, where those exceed `machine`'s mask.
        """
        launchers, command = split_launchers(words)
        narrowing = Narrowing(launchers, machine, cpuset)
        folders = [folder for launcher in launchers for folder in launcher.directories]
        return cls(
            command,
            environment_after(launchers, env, keep=OWN_VARIABLES),
            narrowing.machine,
            cwd=Path(cwd or Path.cwd(), *folders),
            launchers=launchers,
            launcher_report=Report(narrowing.findings, unchecked=narrowing.unread),
            **fields,
        )

    @property
    def program(self) -> str:
        """The file name of the executable or Python script, or the module of `python -m`."""
        return self._program()[0]

    @property
    def arguments(self) -> tuple[str, ...]:
        """The words after the program."""
        return self.command[self._program()[1] :]

    def _program(self) -> tuple[str, int]:
        if python.is_python(self.command[0]):
            target, _, rest = python.read_python_command(self.command)
            return os.path.basename(target or self.command[0]), rest
        return os.path.basename(self.command[0]), 1

    @property
    def executable(self) -> Path | None:
        """The file of `command[0]`, or None where it is not installed or cannot be told."""
        if "/" not in self.command[0] and any(each.switches_environment for each in self.launchers):
            return None
        return python.find_executable(self.command[0], self.env, self.cwd)

    def installed_version(self, distribution: str) -> str | None:
        """A Python distribution's version in the program's own environment, if it can be read."""
        try:
            return python.installed_version(distribution, self.executable, self.env, self.cwd)
        except (OSError, ValueError):
            return None  # an environment that we may not read has no known version

    def local_path(self, path: str | os.PathLike[str], default_folder: Path | None = None) -> Path:
        """Where to read a path that the server is given, by `cwd` and `--container-path`.

        A `--container-path` that names no local folder stands for `default_folder`, or `cwd`.
        """
        if not os.path.isabs(path):
            return self.cwd / path
        return to_local(Path(path), self.container_paths, default_folder or self.cwd)

    def find_flags(self, *names: str) -> list[Flag]:
        """Each occurrence of these flags in `arguments`, as `servepin.find_flags` reads them."""
        return find_flags(self.arguments, *names)

    def has_flag(self, *names: str) -> bool:
        return bool(self.find_flags(*names))

    def flag(self, *names: str) -> str | None:
        """The value of the last occurrence of a flag that has these names."""
        return next((flag.value for flag in reversed(self.find_flags(*names))), None)

    def with_arguments(self, arguments: Sequence[str]) -> Launch:
        return replace(self, command=(*self.command[: self._program()[1]], *arguments))

    def with_added(self, *words: str) -> Launch:
        """With more words after the last flag, which is before any `--`."""
        arguments, end = self.arguments, end_of_flags(self.arguments)
        return self.with_arguments((*arguments[:end], *words, *arguments[end:]))

    def with_flag(self, names: str | Sequence[str], value: object) -> Launch:
        """With the flag's last occurrence set to `value`, or with the flag's first name added."""
        names = [names] if isinstance(names, str) else names
        found, words = self.find_flags(*names), list(self.arguments)
        if not found:
            return self.with_added(full_name(names[0]), str(value))
        name, _, start, stop = found[-1]
        words[start:stop] = [f"{name}={value}"] if "=" in words[start] else [name, str(value)]
        return self.with_arguments(words)

    def without_flag(self, *names: str) -> Launch:
        """Without any occurrence of a flag that takes a value."""
        gone = {at for flag in self.find_flags(*names) for at in range(flag.start, flag.stop)}
        return self.with_arguments([w for at, w in enumerate(self.arguments) if at not in gone])

    def with_env(self, variables: Mapping[str, str]) -> Launch:
        return replace(self, env={**self.env, **variables})

    def share(self, name: str, options: Options | None = None) -> Plan:
        """What a fixed claim would get now, beside the live workers: a plan of one placement."""
        if self.claim is not None:
            return Plan((self.claim.placement,), ((),))
        options = options or self.options
        node = gpu_node(self.machine.gpus, options.gpu, self.env) if options.gpu else None
        request = Request(name, self.machine.limits, options, gpu_node=node, fixed=True)
        whole = plan(self.machine.topology, [*self.neighbours(), request])
        return Plan(whole.placements[-1:], whole.concerns[-1:])


@dataclass(frozen=True)
class Mend:
    """How to start a command instead. The core puts the launchers back in front of `command`.

    `env` holds only the variables to set, and `findings` say what changed. The core checks the
    result again to see which findings are left; `mended` names the codes that are cured in a way
    that a check cannot see. `refuse` is for settings that contradict each other.
    `skip_memory_policy` makes set_mempolicy report success and do nothing.
    """

    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    claim: Claim | None = None
    findings: Sequence[Finding] = ()
    mended: frozenset[str] = frozenset()
    refuse: bool = False
    skip_memory_policy: bool = False

    @classmethod
    def between(cls, launch: Launch, edited: Launch, **fields: Any) -> Mend:
        """The mend that turns `launch` into `edited`."""
        env = {name: value for name, value in edited.env.items() if launch.env.get(name) != value}
        return cls(edited.command, env, **fields)


class FileEdit(NamedTuple):
    """A change that `servepin fix` offers: the file's whole new `text`, and the `reason`."""

    path: Path
    text: str
    reason: str = ""


@dataclass(frozen=True)
class Trial:
    """What `servepin bench` asks of a plugin: this many workers for the model that `url` names.

    `folder` is empty, and takes the edited copies of the user's files. For a server that is only
    measured, `free_port` gives unused ports: one that moves all its listeners and logs away can
    run beside the others. It is None for the command that is recommended to the user.
    """

    workers: int
    url: str
    folder: Path
    free_port: Callable[[], int] | None = None


class TrialLaunch(NamedTuple):
    """The launch for a `Trial`, and `advice` on how to set that count in the user's own files.

    `port` takes the place of the URL's, where every listener was moved.
    """

    launch: Launch
    advice: str
    port: int | None = None
