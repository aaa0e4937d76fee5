"""How many ranks a launch starts on this host."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Ranks(NamedTuple):
    """The parallel sizes. `replicas` are the data-parallel ones of this host."""

    tp: int = 1
    pp: int = 1
    pcp: int = 1
    dp: int = 1
    replicas: int = 1
    hosts: int = 1

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Ranks:
        tp, pp, pcp, dp, hosts = (flags.get(key, 1) for key in ("tp", "pp", "pcp", "dp", "hosts"))
        replicas = 1 if "dp_rank" in flags else flags.get("dp_local", max(1, dp // hosts))
        return cls(tp, pp, pcp, dp, replicas, hosts)

    @property
    def per_replica(self) -> int:
        """The ranks that one replica has on this host: vLLM's `local_world_size`."""
        hosts_of_replica = max(1, self.hosts * self.replicas // self.dp) if self.hosts > 1 else 1
        return max(1, self.tp * self.pp * self.pcp // hosts_of_replica)

    @property
    def local(self) -> int:
        return self.replicas * self.per_replica

    @property
    def spans_hosts(self) -> bool:
        return self.hosts > 1 or self.replicas < self.dp

    def flags_since(self, before: Ranks) -> list[str]:
        """The flags that turn the sizes of `before` into these."""
        changes = (("-tp", self.tp, before.tp), ("-pp", self.pp, before.pp))
        return [word for flag, new, old in changes if new != old for word in (flag, str(new))]

    def __str__(self) -> str:
        sizes = f"TP {self.tp} x PP {self.pp} x DP {self.replicas}"
        sizes += f" x PCP {self.pcp}" if self.pcp > 1 else ""
        return sizes + (f", on {self.hosts} hosts" if self.hosts > 1 else "")
