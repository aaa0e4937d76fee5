"""The contract between servepin and a library that a worker may import."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from .._worker.base import Worker


class Runtime:
    """A library that runs models, starts a thread pool of its own, or serves requests.

    Subclass it and override what the library needs. servepin makes one instance in a process, and
    only when the program imports `module`, so the subclass must not import the library at the
    top of its file. If a method raises, servepin warns once and the program goes on.

    A built-in runtime is one file in `models/`, `side_pools/` or `servers/`, named after the
    import that it waits for. Any other package declares its subclass under the entry point group
    `servepin.runtimes`, with `module` as the entry's name, or calls `servepin.runtimes.register`.
    """

    module: ClassVar[str]
    """The import name by which the library is recognised in a Python process."""

    title: ClassVar[str]
    """The library's name as people write it."""

    kind: ClassVar[Literal["model", "side-pool", "server"]] = "model"

    mapped_files: ClassVar[tuple[str, ...]] = ()
    """Parts of file names in /proc/PID/maps, by which `status` and `doctor` recognise it."""

    thread_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that the library reads for its thread count, strongest first."""

    thread_setting: ClassVar[str] = ""
    """How a program sets the thread count, for `doctor` to suggest. `{threads}` is the count."""

    pins_threads: ClassVar[Literal["", "helpers", "all"]] = ""
    """Which threads the library pins by default: none, those it starts, or the caller's too."""

    def before_import(self) -> None:
        """Set what the library reads only once, as it loads. Not called if it is loaded already."""

    def size(self, module: Any, worker: Worker) -> None:
        """Make the library's threads follow the worker's share, usually with `worker.attach`.

        Called once in a process, as soon as it has both imported the library and joined.
        """

    def mark_requests(self, module: Any) -> None:
        """Wrap the library's entry points, so that the process joins and its requests are seen.

        Called once, straight after the import, and only in a process under `servepin run`.
        """
