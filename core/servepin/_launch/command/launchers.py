"""Launchers: programs such as `env` and `taskset`, which prepare a process and start another."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class _Syntax(NamedTuple):
    """How to find where a launcher's own arguments end. Options are listed with spaces between.

    `valued` options take a value; any other is a switch. With one of `no_program`, the launcher
    starts nothing, or nothing that we can see. `operands` stand between options and program.
    `subcommand` must come first. `chdir` options set the working directory.
    """

    valued: str = ""
    no_program: str = ""
    operands: int = 0
    subcommand: str = ""
    chdir: str = ""
    switches_environment: bool = False


_INIT = _Syntax("-p -e")
_CONDA = _Syntax(
    "-n --name -p --prefix -r --root-prefix -a --attach --label --cwd",
    "-e --env --clean-env", subcommand="run", chdir="--cwd", switches_environment=True,
)  # fmt: skip
_UV = _Syntax(
    "--directory --project --package --extra --no-extra --group --no-group --only-group -p --python"
    " -w --with --with-editable --with-requirements --from --index --default-index -i --index-url"
    " --extra-index-url -f --find-links --index-strategy --cache-dir --config-file --color"
    " --resolution --prerelease --exclude-newer --link-mode --torch-backend --python-platform",
    "-m --module --env-file", subcommand="run", chdir="--directory", switches_environment=True,
)  # fmt: skip
_PROJECT_TOOL = _Syntax(subcommand="run", switches_environment=True)
_SYNTAX = {
    "env": _Syntax("-u --unset -C --chdir -a --argv0", "-S --split-string", chdir="-C --chdir"),
    "taskset": _Syntax(no_program="-p --pid", operands=1),
    "numactl": _Syntax(
        "-N --cpunodebind -c --cpubind -C --physcpubind -m --membind -i --interleave"
        " -w --weighted-interleave -p --preferred -P --preferred-many",
        "-s --show -H --hardware -S --shm -f --file",
    ),
    "nice": _Syntax("-n --adjustment"),
    "ionice": _Syntax("-c --class -n --classdata", "-p --pid -P --pgid -u --uid"),
    "chrt": _Syntax(
        "-T --sched-runtime -P --sched-period -D --sched-deadline", "-p --pid -m --max", operands=1
    ),
    "choom": _Syntax("-n --adjust", "-p --pid"),
    "prlimit": _Syntax("-o --output", "-p --pid"),
    "nohup": _Syntax(),
    "setsid": _Syntax(),
    "time": _Syntax("-f --format -o --output"),
    "timeout": _Syntax("-k --kill-after -s --signal", operands=1),
    "stdbuf": _Syntax("-i --input -o --output -e --error"),
    "flock": _Syntax("-w --wait --timeout -E --conflict-exit-code", "-c --command", operands=1),
    "unshare": _Syntax(
        "-w --wd -S --setuid -G --setgid --map-user --map-group --map-users --map-groups"
        " --propagation --setgroups --monotonic --boottime",
        "-R --root",
        chdir="-w --wd",
    ),
    "tini": _INIT,
    "tini-static": _INIT,
    "docker-init": _INIT,
    "catatonit": _Syntax(no_program="-P"),
    "dumb-init": _Syntax("-r --rewrite"),
    "gosu": _Syntax(operands=1),
    "su-exec": _Syntax(operands=1),
    "setuidgid": _Syntax(operands=1),
    "s6-setuidgid": _Syntax(operands=1),
    "setpriv": _Syntax(
        "--ruid --euid --reuid --rgid --egid --regid --groups --inh-caps --ambient-caps"
        " --bounding-set --securebits --pdeathsig --selinux-label --apparmor-profile"
        " --landlock-access --landlock-rule --ptracer --seccomp-filter",
        "-d --dump --list-caps",
    ),
    "nvidia_entrypoint.sh": _Syntax(),
    "uv": _UV,
    "uvx": _UV._replace(subcommand=""),
    "conda": _CONDA,
    "mamba": _CONDA,
    "micromamba": _CONDA,
    "pixi": _PROJECT_TOOL._replace(valued="-e --environment --manifest-path"),
    "poetry": _PROJECT_TOOL,
    "pdm": _PROJECT_TOOL._replace(valued="-p --project --venv"),
    "pipenv": _PROJECT_TOOL,
}


class Launcher(NamedTuple):
    """One launcher of a command, with all its own `words` but not the program that it starts.

    `options` are pairs of a name and a value, which is empty for a switch. The `operands` of
    `env` are its NAME=VALUE words.
    """

    name: str
    words: tuple[str, ...]
    options: tuple[tuple[str, str], ...] = ()
    operands: tuple[str, ...] = ()

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    @property
    def directories(self) -> list[str]:
        """The working directory that it changes to, if it does."""
        return self.values(*_SYNTAX[self.name].chdir.split())[-1:]

    @property
    def switches_environment(self) -> bool:
        """Whether it looks for the program in a Python environment that we do not know."""
        return _SYNTAX[self.name].switches_environment


def is_launcher(word: str) -> bool:
    return os.path.basename(word) in _SYNTAX


def split_launchers(words: Sequence[str]) -> tuple[tuple[Launcher, ...], tuple[str, ...]]:
    """The launchers at the start of a command, and the command that the last of them starts.

    >>> launchers, rest = split_launchers("tini -- nice -n 5 vllm serve m".split())
    >>> [launcher.words for launcher in launchers], rest
    ([('tini', '--'), ('nice', '-n', '5')], ('vllm', 'serve', 'm'))
    """
    launchers, rest = [], tuple(words)
    while rest and (launcher := _read_launcher(rest)):
        launchers.append(launcher)
        rest = rest[len(launcher.words) :]
    return tuple(launchers), rest


def _read_launcher(words: tuple[str, ...]) -> Launcher | None:
    name = os.path.basename(words[0])
    syntax = _SYNTAX.get(name)
    if syntax is None or (syntax.subcommand and words[1:2] != (syntax.subcommand,)):
        return None
    options, start = _read_options(words, 2 if syntax.subcommand else 1, syntax)
    end = start + syntax.operands
    if name == "chrt" and not "".join(words[start:end]).isdigit():
        end = start  # some policies need no priority
    while name == "env" and end < len(words) and "=" in words[end][1:]:
        end += 1
    stops = ["--help", "--version", *syntax.no_program.split()]
    if end >= len(words) or words[end][:1] in ("", "-") or any(o in stops for o, _ in options):
        return None
    return Launcher(name, words[:end], tuple(options), words[start:end])


def _read_options(
    words: tuple[str, ...], at: int, syntax: _Syntax
) -> tuple[list[tuple[str, str]], int]:
    """Read options as getopt_long does, up to the first operand, whose index is returned too."""
    options, valued = [], syntax.valued.split()
    while at < len(words) and words[at].startswith("-"):
        word, at = words[at], at + 1
        if word == "--":
            break
        if word.startswith("--") or word == "-":
            name, joined, value = word.partition("=")
            known = (*valued, *syntax.no_program.split())
            longer = [each for each in known if each.startswith(name)]
            if len(longer) == 1 and word != "-" and not syntax.switches_environment:
                name = longer[0]
        else:  # a cluster of letters, of which the first that takes a value ends it
            last = next((i for i in range(1, len(word)) if f"-{word[i]}" in valued), len(word) - 1)
            options += [(f"-{letter}", "") for letter in word[1:last]]
            name, value = f"-{word[last]}", word[last + 1 :]
            joined = value
        if name in valued and not joined:
            value, at = "".join(words[at : at + 1]), at + 1
        options.append((name, value))
    return options, at


def environment_after(
    launchers: Sequence[Launcher], environ: Mapping[str, str], *, keep: str | None = None
) -> dict[str, str]:
    """What the program will see of `environ`. Names that start with `keep` survive `env -i`."""
    env = dict(environ)
    for launcher in launchers:
        if _clears_environment(launcher):
            env = {name: value for name, value in env.items() if keep and name.startswith(keep)}
        if launcher.name == "env":
            for name in launcher.values("-u", "--unset"):
                env.pop(name, None)
            env.update(word.partition("=")[::2] for word in launcher.operands)
    return env


def _clears_environment(launcher: Launcher) -> bool:
    names = [name for name, _ in launcher.options]
    if launcher.name == "env":
        return any(name in ("-", "-i") or name.startswith("--ignore-e") for name in names)
    return launcher.name == "setpriv" and any(name.startswith("--res") for name in names)


def passing_on(launchers: Sequence[Launcher], env: Mapping[str, str]) -> tuple[Launcher, ...]:
    """The launchers, changed where they would keep a value of `env` from the program.

    >>> launchers, _ = split_launchers("env -i A=0 B=0 nice python".split())
    >>> [launcher.words for launcher in passing_on(launchers, {"A": "1", "C": "2"})]
    [('env', '-i', 'B=0', 'A=1', 'C=2'), ('nice',)]
    """
    seen = environment_after(launchers, env)
    lost = {name: value for name, value in env.items() if seen.get(name) != value}
    if not lost:
        return tuple(launchers)
    changed = list(launchers)
    at = max(i for i, each in enumerate(changed) if each.name == "env" or _clears_environment(each))
    if changed[at].name != "env":
        at += 1
        changed.insert(at, Launcher("env", ("env",)))
    old = changed[at]
    kept = [word for word in old.operands if word.partition("=")[0] not in lost]
    operands = (*kept, *(f"{name}={value}" for name, value in lost.items()))
    words = (*old.words[: len(old.words) - len(old.operands)], *operands)
    changed[at] = old._replace(words=words, operands=operands)
    return tuple(changed)
