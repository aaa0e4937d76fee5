"""An instance as Triton describes it to `initialize`."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..config.model_config import InstanceGroup, options_in


class Instance:
    """The instance that runs in this process.

    `groups` are the entries of `instance_group` that it may belong to, since names can repeat.
    """

    def __init__(self, args: Mapping[str, str]) -> None:
        self.name, self.kind = args["model_instance_name"], args["model_instance_kind"]
        self.model, self.version = args["model_name"], args["model_version"]
        self.device = args["model_instance_device_id"]
        self.folder = Path(args["model_repository"])
        self.config = json.loads(args["model_config"])
        self.group_name = self.name.rpartition("_")[0]
        self.groups = self.own_groups([_group(entry) for entry in self.config["instance_group"]])

    def own_groups(self, groups: list[InstanceGroup]) -> list[InstanceGroup]:
        """Those of `groups` that have this instance's group name and kind."""
        named = [group for group in groups if group.name == self.group_name]
        return [g._replace(kind=self.kind) for g in named if g.kind in (self.kind, "AUTO")]

    @property
    def gpu(self) -> str | None:
        return self.device if self.kind == "GPU" else None

    @property
    def is_decoupled(self) -> bool:
        return bool(self.config.get("model_transaction_policy", {}).get("decoupled"))

    @property
    def options(self) -> dict[str, str]:
        parameters = self.config.get("parameters", {})
        return options_in({key: value["string_value"] for key, value in parameters.items()})

    @property
    def worker_name(self) -> str:
        """The model's name, or with several groups also the group's, since groups may differ."""
        alone = len(self.config["instance_group"]) == 1
        return self.model if alone else f"{self.model}/{self.group_name}"

    @property
    def revision(self) -> str:
        """A label that tells the old instances from the new while they overlap in a reload."""
        files = sorted(path for path in (self.folder / self.version).iterdir() if path.is_file())
        state = json.dumps([self.config, [path.stat().st_mtime_ns for path in files]])
        return f"{self.version}-{zlib.crc32(state.encode()):08x}"


def _group(entry: Mapping[str, Any]) -> InstanceGroup:
    kind = entry["kind"].removeprefix("KIND_")
    return InstanceGroup(entry["name"], kind, entry["count"], entry.get("host_policy", ""))
