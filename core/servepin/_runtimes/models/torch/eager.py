"""Checkpoints in eager modules, and in the generated code of exported ones.

Only the class `torch.nn.Module` is changed, and no module object, so a model saves, pickles and
traces as it does without servepin.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from time import monotonic
from types import CodeType
from typing import Any

from ...._worker.base import Worker
from ...._worker.joining import current_worker
from .calls import ModelCalls
from .compiled import hide_from_compiler

_NAME = "_servepin_checkpoint"
_HEAVY_LINE = re.compile(
    r"^(    )(?=\w+(?: ?: [^=\n]+)? = torch[\w.]*\."
    r"(?:linear|conv\w*|addmm|b?mm|matmul|\w*scaled_dot_product\w*|lstm|gru)[.(])",
    re.MULTILINE,
)


def wrap_module_calls(calls: ModelCalls) -> None:
    """Make each call of a module a checkpoint."""
    torch, inside, is_tracing = calls.torch, calls.inside, calls.is_tracing
    plain, graph_module = torch.nn.Module.__call__, torch.fx.GraphModule

    @functools.wraps(plain)
    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            checkpoints = inside.checkpoints
            if isinstance(module, graph_module) and not calls.compiled_frames:
                _add_checkpoints(module, checkpoint)
            if checkpoints is None:
                return calls.run(plain, (module, *args), kwargs)
            if monotonic() >= checkpoints.next_look and not calls.compiled_frames:
                checkpoints.look(calls.team)
        return plain(module, *args, **kwargs)

    def checkpoint() -> None:
        if is_tracing() or (checkpoints := inside.checkpoints) is None:
            return
        if monotonic() >= checkpoints.next_look and not calls.compiled_frames:
            checkpoints.look(calls.team)

    hide_from_compiler(call, checkpoint)
    torch.nn.Module.__call__ = call


def _add_checkpoints(module: Any, checkpoint: Callable[[], None]) -> None:
    """Put a checkpoint before each heavy operator in a graph module's generated `forward`.

    An exported module calls operators directly, and no modules. Only the bytecode is replaced:
    the graph and the source, from which the module is saved and copied, stay as they are.
    """
    forward = type(module).forward
    names = getattr(forward, "__globals__", None)
    if names is None or _NAME in names or "__file__" in names:  # the last is no generated code
        return
    names[_NAME] = checkpoint
    try:
        source, code = module.code, forward.__code__
        if _forward_in(source, code).co_code == code.co_code:
            forward.__code__ = _forward_in(_HEAVY_LINE.sub(rf"\1{_NAME}(); ", source), code)
    except Exception as error:
        worker = current_worker() or Worker("")
        worker.interface_changed("torch", "the code of an exported module", error)


def _forward_in(source: str, original: CodeType) -> CodeType:
    constants = compile(source, original.co_filename, "exec", dont_inherit=True).co_consts
    found = next(c for c in constants if isinstance(c, CodeType) and c.co_name == "forward")
    return found.replace(co_name=original.co_name, co_firstlineno=original.co_firstlineno)
