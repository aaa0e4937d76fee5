"""Tell a command that starts a vLLM engine from others."""

from __future__ import annotations

from servepin.hooks import Launch

_MAIN_PROGRAMS = ("vllm", "vllm.entrypoints.cli.main")


def engine_arguments(launch: Launch) -> tuple[str, ...] | None:
    """The arguments that the engine's parser gets, or None if the command starts no engine."""
    arguments = tuple(launch.arguments)
    if launch.program in _MAIN_PROGRAMS:
        return arguments[1:] if arguments[:1] == ("serve",) else None
    return arguments if launch.program.startswith("vllm.entrypoints.") else None
