"""Building one model's session at any width."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime

from ...._base.interruptions import is_programs_own
from ...rebuilding.rebuilder import one_build_at_a_time
from . import private
from .cache import CacheEntry, digest
from .options import (
    AFFINITIES,
    add_entry,
    has_entry,
    limit_spinning,
    release,
    set_width,
    thread_caps,
)
from .source import ModelSource

_CPU_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}
_CHANGED_OPTIONS = ("intra_op_num_threads", "inter_op_num_threads", "optimized_model_filepath")
_FIRST_TO_SAVE_PACKED_WEIGHTS = (1, 21)
_ERRORS_ONLY = 3  # saving warns that the copy suits this hardware only, which the key allows for


@contextlib.contextmanager
def _restored_afterwards(options: Any) -> Iterator[None]:
    """The caller may use the object again, and would take our width for their own."""
    with one_build_at_a_time():
        before = {name: getattr(options, name) for name in _CHANGED_OPTIONS}
        try:
            yield
        finally:
            for name, value in before.items():
                setattr(options, name, value)


@contextlib.contextmanager
def _starting_batch_threads(wanted: bool) -> Iterator[None]:
    """Threads that start within this block inherit the scheduling policy SCHED_BATCH.

    On an idle core that changes nothing. On a busy one, such a thread does not interrupt the
    running one when it wakes. So a session that is wider than its share loses little: the calling
    thread does the work that its helpers do not get to.
    """
    if not wanted or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    try:
        _set_policy(os.SCHED_BATCH)
        yield
    finally:
        _set_policy(os.SCHED_OTHER)


def _set_policy(policy: int) -> None:
    try:
        os.sched_setscheduler(0, policy, os.sched_param(0))
    except OSError as error:  # some sandboxes refuse
        if is_programs_own(error):
            raise


class SessionFactory:
    """What the caller asked of one InferenceSession, kept so that it can be asked again.

    `max_width` is the user's cap, and `cap_source` what set it. `source` is None for a model that
    cannot be read a second time. `saved_copy` is the model in the cache, once it is there.
    """

    def __init__(self, session: Any, arguments: private.LoadArguments) -> None:
        self._arguments, self._given = arguments, private.given_to(session)
        self._state = private.unloaded_state(session)
        self._options = self._given.options or onnxruntime.SessionOptions()
        self._copied_options: Any = None
        self._saving_options: Any = None
        self._loaded_names: list[str] = []  # the attributes that describe the native session
        self._caps = thread_caps(self._options)
        own_pool = getattr(self._options, "use_per_session_threads", True)
        self._sets_width = own_pool and not has_entry(self._options, AFFINITIES)
        limit_spinning(self._options)
        self.max_width = self._caps[0]
        in_code = self._options.intra_op_num_threads > 0
        self.cap_source = "intra_op_num_threads" if in_code else "ORT_INTRA_OP_NUM_THREADS"
        self.source: ModelSource | None = None
        try:
            self.source = ModelSource(self._given.path, self._given.content)
        except OSError as error:  # if it matters, ONNX Runtime will say what is wrong
            if is_programs_own(error):
                raise
        self.saved_copy: CacheEntry | None = None

    def load_first(self, session: Any, width: int, on_gpu: bool) -> None:
        """Load the caller's own session object. What this raises is ONNX Runtime's."""
        before = dict(vars(session))
        has_helpers = self._sets_width and width > 1 and not on_gpu
        with _restored_afterwards(self._options), _starting_batch_threads(has_helpers):
            if self._sets_width:
                set_width(self._options, width, self._caps)
            private.load(session, self._options, self._arguments)
        self._loaded_names = [k for k, v in vars(session).items() if before.get(k) is not v]

    def inspect_first(self, session: Any, width: int) -> bool:
        """Learn from the loaded session, and say whether it may be built again."""
        if self._sets_width and session.get_session_options().intra_op_num_threads != width:
            raise private.InterfaceChanged("the session ignored the options that it was given")
        # A copy is safe from the caller's later changes.
        self._copied_options = private.copy_of_options(session)
        self._saving_options = private.copy_of_options(session)
        on_the_cpu = set(session.get_providers()) <= _CPU_PROVIDERS
        repeatable = self.source is not None and not self._options.enable_profiling
        return on_the_cpu and repeatable and self._sets_width

    def show(self, built: Any, session: Any) -> None:
        """Make the caller's object describe `built`, so that the earlier session can be freed."""
        vars(session).update({name: vars(built)[name] for name in self._loaded_names})

    def build(self, width: int) -> Any:
        """A new plain session, from the saved copy if there is one."""
        if self._copied_options is not None:
            try:
                return self._build(self._copied_options, width)
            except Exception as error:
                # A copy of the options lacks the custom operators. Any other failure must not
                # bring in the caller's object, which may have been changed since.
                if "not a registered function/op" not in str(error):
                    raise
        return self._build(self._options, width)

    def _build(self, options: Any, width: int, save_as: str = "") -> Any:
        assert self.source is not None
        path = str(self.saved_copy.model) if self.saved_copy else self.source.path
        with _restored_afterwards(options), _starting_batch_threads(width > 1):
            set_width(options, width, self._caps)
            options.optimized_model_filepath = save_as
            session = private.load_plain(self._state, path, options, self._arguments)
        if not self.saved_copy:
            self.source.files.verify()
        return session

    @property
    def can_save(self) -> bool:
        able = release() >= _FIRST_TO_SAVE_PACKED_WEIGHTS and self._saving_options is not None
        return able and self.source is not None and self.source.is_onnx

    @functools.cached_property
    def cache_key(self) -> str | None:
        """The copy's name. None with the caller's options, which may hold what we cannot see."""
        assert self.source is not None
        if self._given.options is not None or self._given.reads_options_from_model:
            return None
        cpu = re.search(r"^(flags|Features)\b.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        build = (onnxruntime.get_build_info(), onnxruntime.__version__, platform.machine())
        arguments = (*self._arguments.positional, *self._arguments.keywords.items())
        facts = repr((build, cpu and cpu[0], arguments)).encode()
        key = digest(self.source.files.paths, facts, self.source.content)
        self.source.files.verify()
        return key

    def save(self, model: Path, weights_name: str) -> None:
        """Write the model, and beside it the weights both as they came and packed."""
        options = self._saving_options
        options.log_severity_level = _ERRORS_ONLY
        add_entry(options, "session.optimized_model_external_initializers_file_name", weights_name)
        add_entry(options, "session.save_external_prepacked_constant_initializers", "1")
        self._build(options, 1, str(model))
