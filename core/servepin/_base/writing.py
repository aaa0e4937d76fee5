"""The one way in which commands write files and folders: whole, or not at all.

Each result is prepared in a hidden scratch folder beside its target, and renamed into place once
all are ready. A scratch folder is locked while in use, so that the next write can tell and
remove one that a killed process left behind.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import filecmp
import itertools
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, NamedTuple, Union

from .findings import ServepinError
from .text import encode_text

AnyPath = Union[str, "os.PathLike[str]"]
SCRATCH_PREFIX = ".servepin-"
_IN_USE = "servepin-scratch"  # marks a folder as ours; created once the folder is locked
_REPLACED_FOLDER = "replaced"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def write_file(
    path: AnyPath,
    data: str | bytes,
    *,
    inputs: Iterable[AnyPath] = (),
    backup: bool = False,
    mode: int | None = None,
    parents: bool = False,
) -> Path | None:
    """Write one file as `Writes` does, and return the path of its backup if one was made."""
    with Writes(inputs=inputs, parents=parents) as writes:
        writes.file(path, data, backup=backup, mode=mode)
    return writes.backups.get(Path(path))


class _Pending(NamedTuple):
    """`given` is the path as the caller wrote it, and `target` the same with links resolved."""

    given: Path
    target: Path
    draft: Path
    backup: bool = False


class Writes:
    """A `with` block whose files and folders all appear when it ends, or none of them.

    A target that exists keeps its mode and group, and its owner where that is allowed. A link is
    written through. A target that is, or holds, one of `inputs` is refused. With `parents`,
    missing folders are made. An OSError inside the block becomes a ServepinError.
    """

    def __init__(self, *, inputs: Iterable[AnyPath] = (), parents: bool = False) -> None:
        self.backups: dict[Path, Path] = {}
        self._inputs = [Path(os.path.realpath(path)) for path in inputs]
        self._parents = parents
        self._pending: list[_Pending] = []
        self._current: object = "the output"
        self._cleanup = contextlib.ExitStack()
        self._signals = _StopSignals()

    def file(
        self, path: AnyPath, data: str | bytes, *, backup: bool = False, mode: int | None = None
    ) -> None:
        """Write `data`. `mode` is for a new file. `backup` keeps the old one as NAME.bak."""
        draft = self.draft(path, backup=backup)
        draft.write_bytes(encode_text(data) if isinstance(data, str) else data)
        if mode is not None:
            draft.chmod(mode)

    def draft(self, path: AnyPath, *, backup: bool = False) -> Path:
        """Where to create the file that will become `path`. The draft has the same name."""
        target = self._target(path)
        if target.exists() and not target.is_file():
            cause = f"Cannot write {path}: it is not a regular file."
            raise ServepinError(cause, "Give a file's path.")
        if target.exists() and not os.access(target, os.W_OK):
            raise ServepinError(f"{path} is read-only.", "Make it writable, or write elsewhere.")
        return self._add(Path(path), target, backup)

    def folder(self, path: AnyPath) -> Path:
        """An empty folder to fill, which will take the place of `path` and all that it holds."""
        target = self._target(path)
        if target.exists() and not target.is_dir():
            raise ServepinError(f"{path} is not a folder.", "Give a folder's path.")
        draft = self._add(Path(path), target, backup=False)
        draft.mkdir()
        return draft

    def scratch(self, folder: AnyPath) -> Path:
        """An empty folder for work in progress, inside `folder`. It is removed at the end."""
        parent = Path(os.path.realpath(folder))
        with self._signals.delayed():
            if self._parents:
                for missing in reversed([p for p in (parent, *parent.parents) if not p.exists()]):
                    missing.mkdir(exist_ok=True)
                    self._cleanup.callback(_remove_if_empty, missing)
            _remove_abandoned(parent)
            scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
            self._cleanup.callback(_remove_scratch, scratch)
            lock = os.open(scratch, os.O_RDONLY)
            self._cleanup.callback(os.close, lock)
            with contextlib.suppress(OSError):  # a file system without locks: never swept
                fcntl.flock(lock, fcntl.LOCK_EX)
                (scratch / _IN_USE).touch()
        (scratch / "work").mkdir()
        return scratch / "work"

    def _target(self, path: AnyPath) -> Path:
        self._current = path
        target = Path(os.path.realpath(path))
        for source in self._inputs if target.exists() else ():
            if source.exists() and (target in source.parents or source.samefile(target)):
                raise ServepinError(
                    f"Writing {path} would destroy {source}, which this command reads.",
                    "Give another output path.",
                )
        return target

    def _add(self, given: Path, target: Path, backup: bool) -> Path:
        draft = self.scratch(target.parent) / target.name
        self._pending.append(_Pending(given, target, draft, backup))
        return draft

    def __enter__(self) -> Writes:
        self._signals.catch()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._signals.delay = True
        try:
            with self._cleanup:
                if error is None:
                    self._commit()
        except OSError as failure:
            error = error or failure
        finally:
            self._signals.release()
        if isinstance(error, OSError):
            raise _cannot_write(self._current, error) from None

    def _commit(self) -> None:
        changed = [each for each in self._pending if not _is_unchanged(each)]
        for each in changed:
            self._current = each.given
            _copy_permissions(each)
            _flush(each.draft)
        with contextlib.ExitStack() as undo:
            for each in changed:
                self._current = each.given
                self._move_into_place(each, undo, is_last=each is changed[-1])
            undo.pop_all()

    def _move_into_place(self, new: _Pending, undo: contextlib.ExitStack, is_last: bool) -> None:
        target, scratch = new.target, new.draft.parents[1]
        if target.is_dir():  # a rename cannot replace a folder that holds files
            target.rename(scratch / _REPLACED_FOLDER)
            undo.callback(os.rename, scratch / _REPLACED_FOLDER, target)
        elif target.exists():
            previous = scratch / "previous"
            if new.backup or not is_last:
                _duplicate(target, previous)
            if new.backup:
                self.backups[new.given] = backup = _unused_backup_name(target)
                _duplicate(previous, backup)
                undo.callback(os.unlink, backup)
            new.draft.replace(target)
            undo.callback(os.replace, previous, target)
            return
        new.draft.rename(target)
        undo.callback(os.rename, target, new.draft)


class _Stopped(BaseException):
    """Unwinds the block when a signal asks the process to stop."""


class _StopSignals:
    """Holds back a signal that would end the process, until the files are in a clean state."""

    def __init__(self) -> None:
        self.delay = False
        self._received: int | None = None
        self._handlers: dict[int, Any] = {}

    def catch(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._handlers[number] = signal.signal(number, self._receive)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received = number
        self._resume(self.delay)

    def _resume(self, delay: bool) -> None:
        self.delay = delay
        if self._received is not None and not delay:
            self.delay = True
            raise _Stopped

    def delayed(self) -> contextlib.ExitStack:
        """A block that no signal interrupts."""
        block = contextlib.ExitStack()
        block.callback(self._resume, self.delay)
        self.delay = True
        return block

    def release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._received is not None:
            signal.raise_signal(self._received)
            if self._received != signal.SIGINT:  # a container's PID 1 survives its own signal
                raise SystemExit(128 + self._received)


def _is_unchanged(new: _Pending) -> bool:
    """A server that polls its files would reload one that is only written again."""
    return new.target.is_file() and filecmp.cmp(new.draft, new.target, shallow=False)


def _copy_permissions(new: _Pending) -> None:
    """The server often runs as another user, who must still be able to read the result."""
    if not new.target.exists():
        return
    old = new.target.stat()
    try:
        for path in (new.draft, *new.draft.rglob("*")):
            _change_owner(path, old)
    except OSError:
        if (old.st_mode >> 3) & ~old.st_mode & 0o7:  # the group may do more than others
            raise ServepinError(
                f"Replacing {new.given} would lose its group {old.st_gid}, which you are not in.",
                "Run this as a member of that group, or write elsewhere.",
            ) from None
    with contextlib.suppress(OSError, AttributeError):  # no access list, or not Linux
        access_list = "system.posix_acl_access"
        os.setxattr(new.draft, access_list, os.getxattr(new.target, access_list))
    new.draft.chmod(stat.S_IMODE(old.st_mode))


def _change_owner(path: Path, like: os.stat_result) -> None:
    try:
        os.lchown(path, like.st_uid, like.st_gid)
    except OSError:  # only root may give a file away
        if path.lstat().st_gid != like.st_gid:
            os.lchown(path, -1, like.st_gid)


def _flush(draft: Path) -> None:
    for path in (draft, *draft.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _duplicate(source: Path, copy: Path) -> None:
    try:
        os.link(source, copy)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, copy)


def _unused_backup_name(target: Path) -> Path:
    suffixes = itertools.chain([".bak"], (f".bak.{n}" for n in itertools.count(1)))
    names = (target.with_name(target.name + suffix) for suffix in suffixes)
    return next(name for name in names if not os.path.lexists(name))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _remove_scratch(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    if scratch.exists():  # a copy of a read-only folder cannot be emptied as it is
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(scratch):
                os.chmod(folder, 0o700)
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Remove what a killed write left, unless it may hold the only copy of a replaced folder."""
    for scratch in parent.glob(f"{SCRATCH_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if (scratch / _IN_USE).exists() and not (scratch / _REPLACED_FOLDER).exists():
                lock = os.open(scratch, os.O_RDONLY)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_scratch(scratch)


def _cannot_write(path: object, error: OSError) -> ServepinError:
    if error.errno in (errno.EBUSY, errno.EXDEV):
        return ServepinError(
            f"Cannot replace {path}: it is a mount point.",
            "Mount the folder that holds it instead, or write to another path.",
        )
    other = error.filename and SCRATCH_PREFIX not in str(error.filename)
    detail = f" ({error.filename})" if other and str(error.filename) != str(path) else ""
    return ServepinError(
        f"Cannot write {path}: {error.strerror or error}{detail}.",
        "Check that its folder exists, is writable and has free space.",
    )
