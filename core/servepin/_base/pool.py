"""The contract between a worker and a runtime's thread pool."""

from __future__ import annotations

from collections.abc import Collection, Mapping


class Pool:
    """A runtime's thread pool, as a worker sizes it. Override what the runtime needs.

    The worker sets the affinity of every thread itself. If a method raises, the worker warns
    once, detaches the pool and serves on.
    """

    def resize(self, threads: int) -> None:
        """Run the calling thread's work on this many threads from now on.

        Called on each serving thread whenever its width changes: between requests, and at
        checkpoints. It must be quick.
        """

    def can_run(self, threads: int) -> bool:
        """Whether the next request could run that wide. A worker borrows only if all pools can."""
        return True

    def helper_threads(self, threads: int) -> Collection[int] | None:
        """The native ids of the threads that run only during a loan of that width, if known.

        The worker then leaves those threads on the borrowed cores and widens this pool alone,
        which is much cheaper than moving every thread of the process out and back.
        """
        return None

    def rest(self) -> None:
        """Stop the calling thread's helper threads from spinning, because a loan is over."""

    def maintain(self) -> None:
        """Called twice a second, off the request path. Hand slow work to a thread of your own."""

    def caps(self) -> Mapping[str, int]:
        """The user's own thread counts that limit this pool, by what set them, for `status`."""
        return {}


class Team(Pool):
    """A pool whose helper threads the calling thread starts itself, as GNU OpenMP's are."""

    def end_helpers(self) -> None:
        """End the calling thread's helper threads. Its next operator starts new ones."""
