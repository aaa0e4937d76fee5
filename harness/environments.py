"""The one installer: Python environments from dependency groups and their lock files, with uv.

`python -m harness.environments install NAME` prints the interpreter of an environment, and
`python -m harness.environments lock` pins the latest releases in locks/. This module needs only
the standard library, since it runs before anything is installed.
"""

import argparse
import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache" / "environments"
DEFAULT_PYTHON = (ROOT / ".python-version").read_text().strip()
OLDEST_PYTHON = "3.9"
NEWEST_PYTHON = "3.15"


class Environment(NamedTuple):
    """How the dependency group of the same name in pyproject.toml is installed.

    With `extras`, which may be empty, the checkout is installed too, in editable mode. Without,
    `servepin run` brings servepin along, as it does for a user. `uv_flags` are for resolving.
    """

    python_version: str = DEFAULT_PYTHON
    extras: tuple = None
    uv_flags: tuple = ()


ENVIRONMENTS = {
    "dev": Environment(extras=("torchserve", "triton", "ovms", "onnxruntime", "vllm", "bench")),
    "newest-python": Environment(NEWEST_PYTHON, extras=()),
    "oldest-python": Environment(OLDEST_PYTHON, extras=("torchserve", "triton")),
    # Its stub for 3.12 crashes in `async_exec`, and numpy 1 has no build for 3.13.
    "triton-server": Environment("3.11", extras=()),
    "onnxruntime-1-7": Environment(OLDEST_PYTHON),
    "onnxruntime-1-14": Environment(OLDEST_PYTHON),
    "vllm-source": Environment(uv_flags=("--no-deps",)),
    "models": Environment(),
    "side-pools": Environment(),
    "servers": Environment(),
    "tensorflow": Environment(),
    "faster-whisper": Environment(),
    "bentoml": Environment(),
    "kserve": Environment(),
    "ray": Environment(),
    # PyPI has it only as source, which takes minutes to compile.
    "llama-cpp-python": Environment(uv_flags=("--no-binary=llama-cpp-python",)),
}
CONDA_ENVIRONMENTS = {"llama.cpp": ["llama.cpp=*=cpu*"]}  # programs that PyPI does not have


class InstallError(Exception):
    """An installer failed. The message has its command and its output."""


class NoEnvironment(Exception):
    """This machine lacks the tool that makes the environment."""


def run_uv(*arguments, input_text=""):
    """Run uv with `arguments` and return its standard output. Raises `InstallError`."""
    # uv stops at pyenv's shims, which run only the selected version. It downloads a Python that
    # it does not find.
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = [*os.get_exec_path(), *map(str, sorted(pyenv_root.glob("versions/3.*/bin")))]
    path = [entry for entry in path if Path(entry) != pyenv_root / "shims"]
    return _run([find_uv(), "--quiet", *arguments], input_text, PATH=os.pathsep.join(path))


def create_environment(directory, python_version):
    """Create an empty environment in `directory`, and return its interpreter."""
    run_uv("venv", "--no-project", "--python", python_version, directory)
    return Path(directory, "bin", "python")


def get_lock_file(name):
    return ROOT / "locks" / f"{name}.txt"


@functools.cache
def install_environment(name):
    """Return the interpreter of the environment `name`, after installing what it lacks."""
    directory = ROOT / ".venv" if name == "dev" else CACHE / name
    if name in CONDA_ENVIRONMENTS:
        install, inputs = _install_from_conda, [CONDA_ENVIRONMENTS[name]]
    else:
        install, inputs = _install_from_lock, [ENVIRONMENTS[name], get_lock_file(name).read_text()]
        if ENVIRONMENTS[name].extras is not None:
            inputs += [ROOT, (ROOT / "pyproject.toml").read_text()]
    stamp_file = directory / f"installed-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    with _acquire_lock(name):
        if not stamp_file.exists():
            print(f"... installing the Python environment {name}", file=sys.stderr, flush=True)
            if name != "dev":  # .venv may hold packages of the user's
                shutil.rmtree(directory, ignore_errors=True)
            install(name, directory)
            for old_stamp_file in directory.glob("installed-*"):
                old_stamp_file.unlink()
            stamp_file.touch()
    return directory / "bin" / "python"


def install_packages(name):
    """Return the site-packages directory of the environment `name`, after installing it."""
    return next(install_environment(name).parents[1].glob("lib/python3.*/site-packages"))


def write_lock_file(name):
    """Resolve the latest releases for the environment `name`, and pin them in its lock file."""
    import tomllib  # only this command needs Python 3.11

    # uv reads no group of a project that it does not manage.
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    environment = ENVIRONMENTS[name]
    requirements = list(_expand_group(pyproject["dependency-groups"], name))
    if environment.extras is not None:
        requirements += pyproject["project"]["dependencies"]
        for extra in environment.extras:
            requirements += pyproject["project"]["optional-dependencies"][extra]
    flags = ["--python-version", environment.python_version, *environment.uv_flags]
    command = ["pip", "compile", "--no-header", "--no-annotate", "--only-binary=:all:", *flags, "-"]
    pins = run_uv(*command, input_text="\n".join(requirements))
    header = f"# Python {environment.python_version}. Written by scripts/lock.\n"
    get_lock_file(name).write_text(header + pins)


def _expand_group(groups, name):
    for entry in groups[name]:
        if isinstance(entry, str):
            yield entry
        else:
            yield from _expand_group(groups, entry["include-group"])


def _install_from_lock(name, directory):
    environment = ENVIRONMENTS[name]
    if not directory.exists():
        create_environment(directory, environment.python_version)
    if not (directory / "lib" / f"python{environment.python_version}").is_dir():
        raise InstallError(
            f"{directory} is not an environment of Python {environment.python_version}. "
            "Move or remove it, and run this command again."
        )
    arguments = ["--python", directory, "--no-deps", "--requirement", get_lock_file(name)]
    if environment.extras is not None:
        arguments += ["--editable", ROOT]
    run_uv("pip", "install", *arguments)


def _install_from_conda(name, directory):
    if not shutil.which("micromamba"):
        raise NoEnvironment("needs micromamba, to install from conda-forge")
    command = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", directory]
    _run([*command, "--override-channels", "-c", "conda-forge", *CONDA_ENVIRONMENTS[name]])


@functools.cache
def find_uv():
    """Return the uv on PATH, or else install uv's own wheel under .cache."""
    executable = Path(shutil.which("uv") or CACHE / "uv/bin/uv")
    with _acquire_lock("uv"):
        if not executable.exists():
            print(f"... installing uv into {CACHE / 'uv'}", file=sys.stderr, flush=True)
            _run([sys.executable, "-m", "venv", "--clear", CACHE / "uv"])
            _run([CACHE / "uv/bin/python", "-m", "pip", "install", "--quiet", "uv"])
    return executable


@contextlib.contextmanager
def _acquire_lock(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _run(command, input_text="", **variables):
    command = list(map(str, command))
    env = {**os.environ, **variables}
    result = subprocess.run(
        command, input=input_text, cwd=ROOT, env=env, capture_output=True, text=True
    )
    if result.returncode:
        output = (result.stdout + result.stderr).strip()
        raise InstallError(f"`{' '.join(command)}` exited with {result.returncode}:\n{output}")
    return result.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["install", "lock"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every environment")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(ENVIRONMENTS):
        parser.error(f"unknown NAME {min(unknown_names)!r}; expected one of {list(ENVIRONMENTS)}")
    try:
        for name in arguments.names or ENVIRONMENTS:
            if arguments.action == "lock":
                write_lock_file(name)
            else:
                print(install_environment(name))
    except InstallError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
