"""The folder of saved models, whose packed weights any number of sessions map and share.

An entry is a folder that never changes once it has its name. Whoever uses or writes one holds a
shared lock on it, so eviction takes only the idle ones, and a killed process holds none. A lock on
the cache's own folder orders those who add entries. It is the only one that is waited for.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...._ledger.folder import try_lock
from ...._system.descriptors import GuardedFile
from .source import BLOCK_BYTES

_MODEL, _WEIGHTS = "model.onnx", "weights"
_FORMAT = "onnxruntime-1"  # a new layout takes a new folder
_DEFAULT_MIB = 4096
LOCK_WAIT_SECONDS = 0.5  # it is held for milliseconds, unless its holder is stopped


def digest(files: Iterable[str | Path], *more: bytes) -> str:
    """A name for the content of these files and byte strings."""
    summary = hashlib.sha256()
    for part in more:
        summary.update(hashlib.sha256(part).digest())
    for path in files:
        with open(path, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                summary.update(block)
    return summary.hexdigest()[:32]


class CacheEntry:
    """One saved model, which is safe from eviction for as long as this object lives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        lock = GuardedFile()
        weakref.finalize(self, lock.close).atexit = False
        lock.adopt(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        if not try_lock(lock.checked(), fcntl.LOCK_SH):
            raise BlockingIOError(errno.EAGAIN, "another process is removing it", folder)

    @property
    def model(self) -> Path:
        return self.folder / _MODEL

    def digest(self) -> str:
        """The digest of its files. A model whose weights are all tiny has no file of them."""
        return digest(path for path in (self.model, self.folder / _WEIGHTS) if path.exists())


class Cache:
    """This user's folder of saved models. Every method may raise OSError."""

    def __init__(self) -> None:
        size = os.environ.get("SERVEPIN_CACHE_MIB", "").strip() or str(_DEFAULT_MIB)
        if not (size.isascii() and size.isdigit()):
            raise OSError(f"SERVEPIN_CACHE_MIB is {size[:20]!r}, and not a whole number")
        self._limit = int(size[:12]) << 20
        self._folder = _own_folder()

    def find(self, key: str) -> CacheEntry | None:
        """The entry of that name, if it is whole. A damaged one is removed."""
        folder = self._folder / key
        try:
            entry = CacheEntry(folder)
        except FileNotFoundError:
            return None
        with contextlib.suppress(FileNotFoundError):
            if entry.digest() == (folder / "digest").read_text(errors="replace"):
                os.utime(folder)
                return entry
        shutil.rmtree(folder, ignore_errors=True)
        return None

    def add(self, key: str | None, size: int, write: Callable[[Path, str], None]) -> CacheEntry:
        """Have `write(model, weights_name)` save about `size` bytes. No key: content names it."""
        with self._locked():
            self._evict_for(size)
            entry = CacheEntry(Path(tempfile.mkdtemp(prefix="draft-", dir=self._folder)))
        draft = entry.folder
        try:
            write(entry.model, _WEIGHTS)
            content = entry.digest()
            (draft / "digest").write_text(content)
            name = key or content
            with self._locked():
                if not (self._folder / name).exists():
                    self._evict_for(0)
                    entry.folder = draft.rename(self._folder / name)
                    return entry
            if earlier := self.find(name):
                return earlier
            raise OSError(errno.EAGAIN, "a damaged copy was in the way", self._folder / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Take the folder's lock, or after a short wait go on without it.

        That is safe. At worst the cache is too large for a while, or a rename fails.
        """
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        with _opened(self._folder) as descriptor:
            while not try_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(0.01)
            yield

    def _evict_for(self, size: int) -> None:
        """Evict abandoned drafts, and then the idle entries that were used longest ago."""
        entries = {}
        for folder in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                taken = sum(file.stat().st_size for file in folder.iterdir())
                entries[folder] = (folder.stat().st_mtime, taken)
        excess = size + sum(taken for _, taken in entries.values()) - self._limit
        for folder in sorted(entries, key=entries.__getitem__):
            if size <= self._limit and (excess > 0 or folder.name.startswith("draft-")):
                with contextlib.suppress(FileNotFoundError), _opened(folder) as descriptor:
                    if try_lock(descriptor):
                        shutil.rmtree(folder)
                        excess -= entries[folder][1]
        if excess > 0 or 2 * size > shutil.disk_usage(self._folder).free:
            raise OSError(errno.ENOSPC, f"no room within {self._limit >> 20} MiB", self._folder)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _own_folder() -> Path:
    """The cache's folder. Nobody else may write it: whoever can decides what a model answers."""
    user, chosen = os.geteuid(), os.environ.get("SERVEPIN_CACHE_DIR", "").strip()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    defaults = [Path(home, "servepin"), Path(tempfile.gettempdir(), f"servepin-cache-{user}")]
    for base in [Path(chosen).absolute()] if chosen else filter(Path.is_absolute, defaults):
        folder = base / _FORMAT
        with contextlib.suppress(OSError):
            base.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            checked = map(os.lstat, [folder] if chosen else [base, folder])
            private = all(seen.st_uid == user and not seen.st_mode & 0o022 for seen in checked)
            if private and os.access(folder, os.W_OK):
                return folder
    raise OSError(f"{chosen or defaults[0]} is not a writable folder of this user's alone")
