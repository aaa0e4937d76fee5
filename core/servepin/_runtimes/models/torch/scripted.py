"""Checkpoints in TorchScript, which runs no Python between its operators.

A method is run through a copy of its graph that has checkpoints and shares the module's weights.
The module itself is not changed, so it saves, freezes and traces as it does without servepin.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from ...._base.log import debug
from ...._worker.base import Worker
from ...._worker.joining import current_worker
from .calls import ModelCalls
from .compiled import hide_from_compiler

_HEAVY = (
    "linear",
    "conv",
    "addmm",
    "mm",
    "matmul",
    "scaled_dot_product",
    "lstm",
    "gru",
    "_layer_fwd",
)
_NEVER = 1 << 61  # nanoseconds
_WARM_UP_CALLS = 2  # in which torch profiles and optimises a graph
_SHORTEST_INTERVAL = 0.0005  # a call into Python costs ten times what an eager checkpoint does
# The graph reads the clock itself, and calls Python only when a look is due.
_START = """
graph(%wait : int):
  %now : int = prim::TimePoint()
  %at : int = aten::add(%now, %wait)
  %due : int[] = prim::ListConstruct(%at)
  return (%due)
"""
_CHECKPOINT = """
graph(%due : int[]):
  %zero : int = prim::Constant[value=0]()
  %now : int = prim::TimePoint()
  %at : int = aten::__getitem__(%due, %zero)
  %is_due : bool = aten::ge(%now, %at)
  %unused : int = prim::If(%is_due)
    block0():
      %wait : int = servepin::checkpoint()
      %next : int = aten::add(%now, %wait)
      %same : int[] = aten::_set_item(%due, %zero, %next)
      -> (%zero)
    block1():
      -> (%zero)
  return (%zero)
"""


def wrap_script_methods(calls: ModelCalls) -> None:
    """Make each call of a scripted module's method a model call, with checkpoints."""
    try:
        kind = calls.torch._C.ScriptMethod
        plain = kind.__call__
        methods, inside = _Methods(calls, plain), calls.inside

        def call(method: Any, /, *args: Any, **kwargs: Any) -> Any:
            if calls.is_tracing() or (calls.compiled_frames and inside.checkpoints is not None):
                return plain(method, *args, **kwargs)
            if inside.checkpoints is None:
                if method.name == "forward" or methods.copy_of(method) is not None:
                    return calls.run(methods.call, (method, *args), kwargs)
                return plain(method, *args, **kwargs)
            return methods.call(method, *args, **kwargs)

        hide_from_compiler(call)
        kind.__call__ = call
    except Exception as error:
        (current_worker() or Worker("")).interface_changed("torch", "ScriptMethod", error)


class _Copy:
    """A method's graph with checkpoints, as a function of the module, its arguments and a wait."""

    def __init__(self, function: Any, method: Any) -> None:
        self.function, self.module = function, method.owner
        self._parameters = method.schema.arguments[1:]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any] | None:
        """All arguments in order, or None if they do not fit, which torch explains better."""
        if len(args) == len(self._parameters) and not kwargs:
            return args
        rest = self._parameters[len(args) :]
        if (
            len(args) > len(self._parameters)
            or not kwargs.keys() <= {parameter.name for parameter in rest}
            or not all(p.name in kwargs or p.has_default_value() for p in rest)
        ):
            return None
        return [*args, *(kwargs.get(p.name, p.default_value) for p in rest)]


class _Methods:
    """The copies of all scripted methods, and the operator that their checkpoints call."""

    def __init__(self, calls: ModelCalls, plain: Any) -> None:
        self._calls, self._plain = calls, plain
        self._copies: weakref.WeakKeyDictionary[Any, _Copy | None] = weakref.WeakKeyDictionary()
        self._plain_calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._library: Any = None
        self._interruption: BaseException | None = None
        self._torch_c = calls.torch._C
        # Whatever records operators must see the user's graph, and not the copy.
        self._recorders = (
            self._torch_c._get_tracing_state,
            self._torch_c._len_torch_dispatch_stack,
        )

    def call(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        wait = self._nanoseconds_to_next_look()
        # The method's own graph is warmed first, or the first burst of load would pay for that.
        if (calls := self._plain_calls.get(method, 0)) < _WARM_UP_CALLS:
            self._plain_calls[method], wait = calls + 1, _NEVER
        copy = None if wait == _NEVER else self.copy_of(method)
        bound = None if copy is None else copy.bind(args, kwargs)
        if copy is None or bound is None or any(recorder() for recorder in self._recorders):
            return self._plain(method, *args, **kwargs)
        try:
            return copy.function(copy.module, *bound, wait)
        finally:
            if self._interruption is not None:
                interruption, self._interruption = self._interruption, None
                self._restart_operator()
                raise interruption

    def copy_of(self, method: Any) -> _Copy | None:
        """The method's copy, or None where it cannot have one and loans last a whole call."""
        try:
            return self._copies[method]
        except KeyError:
            worker: Any = current_worker()
        # A worker that never borrows has no use for it.
        if worker is None or not worker.settings.options.lend or worker.settings.options.gpu:
            return None
        try:
            copy = self._make_copy(method)
        except Exception as error:
            copy = None
            worker.interface_changed("torch", "the graph of a TorchScript method", error)
        self._copies[method] = copy
        return copy

    def _make_copy(self, method: Any) -> _Copy | None:
        torch_c = self._torch_c
        if method.owner._type().qualified_name().startswith("__torch__.torch.classes."):
            return None  # a method of a C++ class, which has no graph
        graph = method.inlined_graph  # a copy
        nodes = list(_nodes(graph))
        heavy = [node for node in nodes if any(word in node.kind() for word in _HEAVY)]
        # After a fork a graph may go on in another thread. oneDNN's fuser needs runs of operators.
        forks = any(node.kind() in ("prim::fork", "aten::wait") for node in nodes)
        if not heavy or forks or self._calls.torch.jit.onednn_fusion_enabled():
            debug("%s gets no checkpoints", method.name)
            return None
        self._define_operator()
        wait = graph.addInput()
        wait.setType(torch_c.IntType.get())
        with graph.insert_point_guard(nodes[0]):
            due = graph.insertGraph(torch_c.parse_ir(_START), [wait])
        checkpoint = torch_c.parse_ir(_CHECKPOINT)
        for node in heavy:
            with graph.insert_point_guard(node):
                graph.insertGraph(checkpoint, due)
        debug("%s gets %d checkpoints", method.name, len(heavy))
        return _Copy(torch_c._create_function_from_graph(method.name, graph), method)

    def _define_operator(self) -> None:
        if self._library is None:
            library = self._calls.torch.library.Library("servepin", "FRAGMENT")
            library.define("checkpoint() -> int", alias_analysis="CONSERVATIVE")
            self._restart_operator()
            step = functools.partial(operator.methodcaller("_step"), self)
            library.impl("checkpoint", step, "CompositeExplicitAutograd")
            self._library = library

    def _restart_operator(self) -> None:
        self._step = self._looks().__next__
        self._step()

    def _looks(self) -> Generator[int, None, None]:
        """The operator's body, as a generator that only the primary request's thread resumes.

        TorchScript turns an operator's exception into a RuntimeError. A signal handler can raise
        at a function's very first instruction, but a generator resumes inside its `try`. So the
        exception is kept, and raised when the method returns, as it is without servepin.
        """
        try:
            yield _NEVER
            while True:
                checkpoints = self._calls.inside.checkpoints
                if checkpoints is not None:
                    checkpoints.look(self._calls.team)
                yield self._nanoseconds_to_next_look()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._interruption = error
            self._step = functools.partial(int, _NEVER)
            yield _NEVER

    def _nanoseconds_to_next_look(self) -> int:
        checkpoints = self._calls.inside.checkpoints
        seconds = checkpoints.next_look - monotonic() if checkpoints else _NEVER
        return _NEVER if seconds > 1e6 else int(max(seconds, _SHORTEST_INTERVAL) * 1e9)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)
