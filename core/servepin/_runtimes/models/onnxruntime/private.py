"""Every use of ONNX Runtime's private names.

A session's pool is fixed, and SessionOptions can be neither copied nor listed. So each width is a
plain InferenceSession, made by the private method that ONNX Runtime's own constructor and
`set_providers` call. These names have held from 1.7 to 1.32. Where one is gone, the functions here
raise `InterfaceChanged`, and the caller does what ONNX Runtime would do without servepin.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import onnxruntime

_LOAD = "_create_inference_session"
_stock_load: Any = getattr(onnxruntime.InferenceSession, _LOAD, None)


class InterfaceChanged(Exception):
    """This release of ONNX Runtime lacks a private name, or uses it in another way."""


def _get(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise InterfaceChanged(f"{type(owner).__name__} has no {name}")
    return getattr(owner, name)


class LoadArguments(NamedTuple):
    """What the private method was called with. It starts with the providers and their options."""

    positional: tuple[Any, ...]
    keywords: dict[str, Any]


class Given(NamedTuple):
    """What the caller gave the constructor."""

    path: str | None
    content: bytes | None
    options: Any
    reads_options_from_model: bool


def replace_load(kind: type, load: Callable[[Any, LoadArguments], None]) -> None:
    """Have `load` called whenever a session of that class loads its model."""
    if _stock_load is None:
        raise InterfaceChanged(f"InferenceSession has no {_LOAD}")

    def method(session: Any, /, *positional: Any, **keywords: Any) -> None:
        load(session, LoadArguments(positional, keywords))

    setattr(kind, _LOAD, method)


def stock_load(session: Any, arguments: LoadArguments) -> None:
    _stock_load(session, *arguments.positional, **arguments.keywords)


def given_to(session: Any) -> Given:
    """Call before the load. It also checks the names that `load` will write."""
    path, content = _get(session, "_model_path"), _get(session, "_model_bytes")
    if not (isinstance(path, (str, os.PathLike)) or isinstance(content, bytes)):
        raise InterfaceChanged("neither _model_path nor _model_bytes holds the model")
    _get(session, "_sess_options")
    return Given(
        path and os.fsdecode(path),
        content,
        _get(session, "_sess_options_initial"),
        bool(getattr(session, "_read_config_from_model", False)),
    )


def load(session: Any, options: Any, arguments: LoadArguments) -> None:
    """Load with other options than the caller's, which ONNX Runtime may retry with."""
    given = session._sess_options
    try:
        session._sess_options = options
        stock_load(session, arguments)
    except BaseException:
        session._sess_options = given
        raise


def unloaded_state(session: Any) -> dict[str, Any]:
    """The attributes from which `load_plain` can make another session like this one."""
    return {name: value for name, value in vars(session).items() if name.startswith("_")}


def plain_session(attributes: dict[str, Any]) -> Any:
    """An InferenceSession with these attributes, which no constructor has touched."""
    session = object.__new__(onnxruntime.InferenceSession)
    vars(session).update(attributes)
    return session


def load_plain(
    state: dict[str, Any], path: str | None, options: Any, arguments: LoadArguments
) -> Any:
    """A new session from `unloaded_state`. With no path, it loads the bytes that were given."""
    session = plain_session({**state, "_model_path": path})
    load(session, options, arguments)
    return session


def native_session(session: Any) -> Any:
    """The C++ object that owns the weights and the threads."""
    native = _get(session, "_sess")
    if native is None:
        raise InterfaceChanged("_sess does not hold the loaded session")
    return native


def copy_of_options(session: Any) -> Any:
    """The loaded session's options as a new object, or None in releases that make no copy."""
    native = native_session(session)
    copy = _get(native, "session_options")
    return None if copy is native.session_options else copy


def validate_input(session: Any, names: list[str]) -> None:
    """Raise as `run` would if an input is missing. Without this check, the run itself fails."""
    if hasattr(session, "_validate_input"):
        session._validate_input(names)


def check_binding(session: Any, binding: Any) -> None:
    """Raise unless `run_foreign_binding` can work."""
    _get(native_session(session), "run_with_iobinding")
    _get(binding, "_iobinding")


def run_foreign_binding(session: Any, binding: Any, run_options: Any) -> None:
    """Run a binding that another session of the model made, which the public method refuses.

    A binding on the CPU holds only names and buffers, which suit a session of any width.
    """
    session._sess.run_with_iobinding(binding._iobinding, run_options)
