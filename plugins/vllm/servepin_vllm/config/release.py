"""What differs between the releases of vLLM, as far as placement and memory go."""

from __future__ import annotations

import re
from typing import NamedTuple

# docs/vllm.md lists the releases whose source the rules here follow.
OLDEST, NEWEST = "0.10.2", "0.36.0"


class Release(NamedTuple):
    """A version of vLLM. Its `numbers` are major, minor and patch."""

    numbers: tuple[int, ...]

    @classmethod
    def parse(cls, version: str) -> Release:
        """A version that does not start with a number counts as 0.0.0.

        >>> Release.parse("0.11.1rc2.dev5+cpu").numbers, Release.parse("v0.35").numbers
        ((0, 11, 1), (0, 35, 0))
        """
        match = re.match(r"v?(\d{1,9})(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?", version.strip())
        return cls(tuple(map(int, match.groups("0"))) if match else (0, 0, 0))

    def __str__(self) -> str:
        return ".".join(map(str, self.numbers))

    @property
    def too_old(self) -> bool:
        return self < Release.parse(OLDEST)

    @property
    def newer_than_known(self) -> bool:
        return self.numbers[:2] > Release.parse(NEWEST).numbers[:2]

    @property
    def has_nobind(self) -> bool:
        """Before `nobind`, a rank was left unbound by the word `all` in place of its group."""
        return self.numbers >= (0, 11, 1)

    def no_binding(self, ranks: int) -> str:
        """The binding that leaves the threads of this many ranks unbound."""
        return "nobind" if self.has_nobind else "|".join(["all"] * ranks)

    @property
    def reads_cache_flags(self) -> bool:
        """Whether --kv-cache-memory-bytes and --gpu-memory-utilization act on the CPU."""
        return self.numbers >= (0, 20)

    @property
    def reads_cgroup(self) -> bool:
        """Whether it compares the KV cache with what is left of the cgroup's memory limit."""
        return self.numbers >= (0, 21)

    @property
    def ignores_assigned_nodes(self) -> bool:
        """Whether CPU workers ignore `--device-ids` and their replica's slice of the nodes."""
        return (0, 24) <= self.numbers < (0, 33)

    @property
    def obeys_target_device(self) -> bool:
        """Whether VLLM_TARGET_DEVICE=cpu selects the CPU backend in a build for a GPU."""
        return self.numbers >= (0, 21)
