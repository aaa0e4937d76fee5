"""The methods that turn InferenceSession, or a subclass, into one that a worker manages."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from threading import get_ident
from typing import TYPE_CHECKING, Any

import onnxruntime

from ...._base.findings import ServepinError
from ...._base.interruptions import is_programs_own
from ...._worker.base import Worker
from ...._worker.joining import current_worker
from ...automatic import automatic_worker, gpu_index
from ...rebuilding.footprint import Footprint, MemoryUse
from ...rebuilding.rebuilder import one_build_at_a_time
from . import private
from .factory import SessionFactory
from .sessions import SessionSet

if TYPE_CHECKING:
    from concurrent.futures import Executor

Method = Callable[..., Any]
WorkerFinder = Callable[[Any, "str | None"], Worker]

_GPU_PROVIDERS = ("cuda", "tensorrt", "nvtensorrt", "rocm", "migraphx")


def install(kind: Any, worker_for: WorkerFinder | None) -> None:
    """Replace the methods of that class. Without `worker_for`, the process joins by itself."""
    try:
        private.replace_load(kind, functools.partial(_load, worker_for))
    except private.InterfaceChanged as error:
        _report_change(error)
        return
    kind._servepin_sessions = None
    for name, method in _METHODS.items():
        setattr(kind, name, method)
    _keep_makers_of_bindings()


def _report_change(error: Exception) -> None:
    """Warn once. An exception from one of the program's signal handlers is raised again."""
    worker = current_worker() or Worker("")
    worker.interface_changed("ONNX Runtime", "InferenceSession", error)


def _load(worker_for: WorkerFinder | None, session: Any, arguments: private.LoadArguments) -> None:
    """Load a session at its worker's width. Whatever goes wrong, it loads if stock would."""
    session._servepin_sessions = None
    try:
        gpu = _requested_gpu(arguments)
        private.given_to(session)  # before joining, since a stock session should not be confined
        worker = worker_for(session, gpu) if worker_for else automatic_worker(gpu)
        factory = SessionFactory(session, arguments) if worker.active else None
    except ServepinError:  # the user chose `strict`
        raise
    except Exception as error:
        _report_change(error)
        factory = None
    if factory is None:
        private.stock_load(session, arguments)
        return
    with one_build_at_a_time():
        width, before = min(worker.fair_threads, factory.max_width), MemoryUse.now()
        factory.load_first(session, width, on_gpu=gpu is not None)
        try:
            footprint = Footprint(factory.source.size if factory.source else 0, before)
            sessions = SessionSet(worker, session, factory, width, footprint)
        except Exception as error:
            _report_change(error)
            return
        session._servepin_sessions = sessions
        sessions.follow_plan()
    if worker_for is None:
        worker.ready()


def _requested_gpu(arguments: private.LoadArguments) -> str | None:
    """The index of the first GPU that the arguments ask for, if this build can use one."""
    providers, options = (*arguments.positional, None, None)[:2]
    available = onnxruntime.get_available_providers()
    try:
        for place, provider in enumerate(providers or ()):
            name, settings = provider if isinstance(provider, tuple) else (provider, None)
            if name in available and name.lower().startswith(_GPU_PROVIDERS):
                return gpu_index((settings or (options[place] if options else {})).get("device_id"))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        if is_programs_own(error):  # otherwise ONNX Runtime will say what is wrong with them
            raise
    return None


def _as_request(stock: Method) -> Method:
    """Make each run a request, on the session whose width that request may use."""

    def run(session: Any, /, *args: Any, **kwargs: Any) -> Any:
        sessions = session._servepin_sessions
        if sessions is None:
            return stock(session, *args, **kwargs)
        with sessions.worker.request() as turn:
            sized, caller = sessions.pick(turn.threads), get_ident()
            try:
                sized.callers.add(caller)
                # Only the program's own object can fall back to another provider.
                chosen = session if sized.session is sessions.shown else sized.session
                return stock(chosen, *args, **kwargs)
            finally:
                sized.callers.discard(caller)

    return run


def _with_any_binding(stock: Method) -> Method:
    """Let a binding outlive the rebuilding of the session that made it."""
    on_any_session, on_own_session = _as_request(private.run_foreign_binding), _as_request(stock)

    def run_with_iobinding(session: Any, iobinding: Any, run_options: Any = None) -> Any:
        maker = getattr(iobinding, "_servepin_maker", None)
        if maker is not None and maker._servepin_sessions is session._servepin_sessions:
            return on_any_session(session, iobinding, run_options)
        return on_own_session(session, iobinding, run_options)

    return run_with_iobinding


@functools.cache
def _keep_makers_of_bindings() -> None:
    """A binding points into the native session that made it, so it must keep that alive."""
    stock = onnxruntime.IOBinding.__init__

    @functools.wraps(stock)
    def bind(binding: Any, session: Any, *args: Any, **kwargs: Any) -> None:
        sessions = getattr(session, "_servepin_sessions", None)
        if sessions is None:
            stock(binding, session, *args, **kwargs)
            return
        maker = private.plain_session(vars(session))
        stock(binding, maker, *args, **kwargs)
        if sessions.may_change():
            try:
                private.check_binding(maker, binding)
                binding._servepin_maker = maker
            except private.InterfaceChanged as error:
                _report_change(error)
                sessions.keep_only_shown()
                stock(binding, session, *args, **kwargs)

    onnxruntime.IOBinding.__init__ = bind


def _with_free_values(stock: Method) -> Method:
    """ONNX Runtime ties such a value to one native session. On the CPU it needs none."""

    def create(session: Any, /, *args: Any, **kwargs: Any) -> Any:
        sessions = session._servepin_sessions
        if sessions is not None and sessions.may_change():
            return onnxruntime.OrtValue.ortvalue_from_shape_and_type(*args, **kwargs)
        return stock(session, *args, **kwargs)

    return create


def _on_own_thread(stock: Method) -> Method:
    """ONNX Runtime's `run_async` runs on a helper thread, and so fails at width 1."""

    def run_async(
        session: Any,
        output_names: Any,
        input_feed: Any,
        callback: Callable[[Any, Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        if session._servepin_sessions is None:
            stock(session, output_names, input_feed, callback, user_data, run_options)
            return

        def work() -> None:
            try:
                results, failure = session.run(output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        feed = dict(input_feed)
        private.validate_input(session, list(feed))
        _async_runner(os.getpid()).submit(work)

    return run_async


@functools.cache
def _async_runner(pid: int) -> Executor:
    """One for each process, since a forked child lacks its parent's thread."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1, "servepin-async")


_WRAPPERS = {
    "run": _as_request,
    "run_with_ort_values": _as_request,
    "run_with_ortvaluevector": _as_request,
    "run_with_iobinding": _with_any_binding,
    "run_async": _on_own_thread,
    "create_ortvalue_from_shape_and_type": _with_free_values,
}
# Made once, from the stock methods, so that a managed subclass of a managed class wraps them once.
_METHODS = {
    name: functools.wraps(stock)(wrap(stock))
    for name, wrap in _WRAPPERS.items()
    if (stock := getattr(onnxruntime.InferenceSession, name, None))
}
