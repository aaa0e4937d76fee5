"""The user's command under each setting and worker count."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._base.findings import ServepinError
from ..._launch.command.launchers import passing_on
from ..._launch.generic.variables import THREAD_COUNTS
from ..._launch.model import Launch, Mend, Trial, TrialLaunch
from ..._launch.paste import split_env
from ..._launch.plugins import recognize
from ..._system.machine.reader import machine_reader
from ..load.workload import PORT, Workload
from ..measurements import ONE_THREAD, SERVEPIN, Candidate

WORKERS = "{workers}"
# Most runtimes follow OMP_NUM_THREADS unless their own variable is set. ONNX Runtime does not.
_ONE_THREAD_VARIABLES = ("OMP_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS")
_PORT_TO_SHOW = 8000
_OWN_COUNT = re.compile(r"(?:-w ?|--workers[ =])(\d{1,4})(?: |$)")


class Prepared(NamedTuple):
    """A command that is ready to start. `port` takes the place of the URL's, if it is given."""

    variables: dict[str, str]
    words: tuple[str, ...]
    port: int | None = None
    advice: str = ""

    def to_paste(self) -> list[str]:
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return ["env", *settings, *self.words] if settings else list(self.words)


class ServerCommand:
    """The command as it was typed. A leading `servepin run` is kept for that setting alone."""

    def __init__(self, words: Sequence[str], workload: Workload) -> None:
        self._workload = workload
        self._variables, words = split_env(tuple(words))
        self._run_flags, words = _without_run(words)
        if not words or not words[0]:
            raise ServepinError("The command is empty.", "Give the server's command after --.")
        more, self._words = split_env(tuple(words))
        self._variables.update(more)
        self._text = " ".join([*self._variables.values(), *self._words])
        self.has_placeholder = WORKERS in self._text
        if (PORT in self._text) != workload.has_port_placeholder:
            raise ServepinError(
                f"{PORT} must stand in both the command and --url, or in neither.",
                f"Write them as --url 'http://127.0.0.1:{PORT}/' -- server --port '{PORT}'.",
            )
        self._reader = machine_reader(None)
        self.launch = self._launch(self._variables, self._words)
        self._server = recognize(self.launch)
        self.is_known_to_a_plugin = self._server is not None

    def _launch(self, variables: dict[str, str], words: Sequence[str]) -> Launch:
        env, reader = {**os.environ, **variables}, self._reader
        return Launch.parse(words, env, reader.machine(), cpuset=reader.cpuset())

    @property
    def own_count(self) -> int | None:
        """The count that the command gives with `-w` or `--workers`."""
        arguments = self.launch.arguments
        pairs = (" ".join(arguments[at : at + 2]) for at in range(len(arguments)))
        counts = [int(found[1]) for found in map(_OWN_COUNT.match, pairs) if found]
        return counts[-1] if counts else None

    def prepare(self, candidate: Candidate, folder: Path, *, to_keep: bool = False) -> Prepared:
        """`folder` takes any files. `to_keep` is for the command that is recommended."""
        port = None
        if self._workload.has_port_placeholder:
            port = _PORT_TO_SHOW if to_keep else free_port()

        def filled(text: str) -> str:
            return text.replace(WORKERS, str(candidate.workers)).replace(PORT, str(port))

        variables = {name: filled(value) for name, value in self._variables.items()}
        launch, advice = self._launch(variables, [*map(filled, self._words)]), ""
        edited = launch
        if varied := self.set_workers(launch, candidate.workers, folder, to_keep=to_keep):
            edited, advice, port = varied.launch, varied.advice, port or varied.port
        added = {**Mend.between(launch, edited).env, **_variables_of(candidate.setting, launch)}
        launchers = [word for each in passing_on(launch.launchers, added) for word in each.words]
        words = (*self._run(candidate, to_keep), *launchers, *edited.command)
        return Prepared({**variables, **added}, words, port, advice)

    def set_workers(
        self, launch: Launch, workers: int | None, folder: Path, *, to_keep: bool = False
    ) -> TrialLaunch | None:
        """The launch with this count, where a plugin knows how to set it."""
        if self._server is None or self.has_placeholder or workers is None:
            return None
        moves = not (to_keep or self._workload.has_port_placeholder)
        trial = Trial(workers, str(self._workload.address), folder, free_port if moves else None)
        answer: TrialLaunch | None = self._server.ask("servepin_set_workers", launch, trial=trial)
        return answer

    def _run(self, candidate: Candidate, to_keep: bool) -> list[str]:
        if candidate.setting != SERVEPIN:
            return []
        program = ["servepin"] if to_keep else [sys.executable, "-m", "servepin"]
        count = ["--workers", str(candidate.workers)] if self.has_placeholder else []
        flags = [flag.replace(WORKERS, str(candidate.workers)) for flag in self._run_flags]
        return [*program, "run", *count, *flags, "--"]


def _variables_of(setting: str, launch: Launch) -> dict[str, str]:
    """The settings by hand disable servepin, since a handler may have it built in."""
    if setting == SERVEPIN:
        return {}
    names = [name for name in THREAD_COUNTS if name in _ONE_THREAD_VARIABLES or name in launch.env]
    return dict.fromkeys([*(names if setting == ONE_THREAD else ()), "SERVEPIN_DISABLE"], "1")


def _without_run(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The flags of a leading `servepin run`, and the command after them."""
    start = 2 if tuple(words[1:3]) == ("-m", "servepin") else 0
    if os.path.basename(words[start]) != "servepin" or tuple(words[start + 1 :][:1]) != ("run",):
        return (), words
    rest = words[start + 2 :]
    if not rest or not rest[0].startswith("-"):
        return (), rest
    if "--" not in rest:
        raise ServepinError("The flags of `servepin run` do not end.", "Put -- after them.")
    return rest[: rest.index("--")], rest[rest.index("--") + 1 :]


_ports_given: set[int] = set()


def free_port() -> int:
    """A port that is unused now, and was not given out before: its server may not be up yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port
