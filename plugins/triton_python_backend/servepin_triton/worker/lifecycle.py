"""What servepin does around a model's `initialize`, `execute` and `finalize`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from servepin import ServepinError, Worker, as_request

from .bls import mark_waits_for_other_models
from .decoupled import mark_open_responses
from .instance import Instance
from .joining import join
from .reporting import PlacementReport


def _do_nothing(*_: object) -> None:
    """Stands for `initialize` or `finalize`, which a model need not have."""


class ModelLifecycle:
    """Wraps the three methods of one model object.

    Triton looks them up on the object, so the wrappers go there and the classes stay as they
    are. The model's own code sees no other change.
    """

    def __init__(self, model: Any, on_join: Callable[[Worker], None] | None = None) -> None:
        self._model, self._on_join = model, on_join
        self._cleanup = contextlib.ExitStack()
        self._initialize = getattr(model, "initialize", _do_nothing)
        self._finalize: Callable[[], object] = _do_nothing
        self._has_begun = False
        self._replace("initialize", self.initialize)

    def initialize(self, args: Mapping[str, str]) -> None:
        if self._has_begun:  # the model calls its own `initialize` again, to reload
            self._initialize(args)
            return
        self._has_begun = True
        instance, policy = None, ""
        try:
            instance = Instance(args)
            worker, policy = join(instance)
        except ServepinError:  # the user has chosen `strict`
            raise
        except Exception as error:
            worker = Worker("triton")  # which passes through
            worker.failed("reading Triton's description of the instance", error)
        self._cleanup.callback(worker.leave)
        if self._on_join is not None:
            self._on_join(worker)
        try:
            self._initialize(args)
        except BaseException:
            self._cleanup.close()
            raise
        self._finalize = getattr(self._model, "finalize", _do_nothing)
        self._replace("finalize", self.finalize)
        if instance and worker.active and hasattr(self._model, "execute"):
            try:
                self._mark_requests(instance, worker)
                self._cleanup.callback(PlacementReport(instance, policy, worker).close)
            except Exception as error:
                worker.failed("wrapping a Triton model", error)

    def finalize(self) -> None:
        with self._cleanup:
            self._finalize()

    def _mark_requests(self, instance: Instance, worker: Worker) -> None:
        self._replace("execute", as_request(self._model.execute, worker))
        mark_waits_for_other_models(worker)
        if instance.is_decoupled:
            mark_open_responses(worker)
        worker.ready()

    def _replace(self, name: str, method: Callable[..., Any]) -> None:
        if hasattr(self._model, "__dict__"):
            vars(self._model)[name] = method
            # The wrapper refers to the model. Without that cycle at the end, the model's own
            # metrics are freed while Triton still listens.
            self._cleanup.callback(vars(self._model).pop, name, None)
        else:  # a class with __slots__, whose only object this is
            setattr(type(self._model), name, staticmethod(method))
