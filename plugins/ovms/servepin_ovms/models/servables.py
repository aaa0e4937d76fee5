"""A served model with its settings, and the result of following a config to such models."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from servepin import Finding, FindingCode

from ..config import releases
from ..config.config_file import Document
from ..config.devices import Target, parse_target
from ..config.properties import PER_DEVICE, renamed
from ..config.releases import Release
from .network import Network, read_network

COMMAND_LINE = "the command line"

MODEL_BROKEN = FindingCode(
    "ovms-model-broken",
    "A file of a served version or graph is missing, cut short, malformed, too old, a Git LFS "
    "pointer or past a size limit. The server would retry it on every poll. Copy or export the "
    "named file again.",
)
MODEL_UNCHECKED = FindingCode(
    "ovms-model-unchecked",
    "The model's files cannot be read here: they are remote, missing, behind a custom loader "
    "or in a format such as GGUF. Its weights are not counted. Check the path, pass "
    "`--container-path`, or run the check where the server runs.",
)


@dataclass(eq=False)
class Servable:
    """A model that the server compiles with one set of settings.

    `config` is its entry in the config. For the model of a graph node, it is the node's options
    in the form of an entry. `networks` has each served version, or each file of a graph's model.
    """

    config: Document
    default_device: str = "CPU"
    networks: dict[str, Network] = field(default_factory=dict)
    is_graph: bool = False
    # The graph, subconfig or COMMAND_LINE that holds its settings. Empty for the main config.
    set_in: str = ""
    # A classic model's base path as the server joins it.
    joined_path: str = ""
    # The properties that a task sets through flags of its own, such as --num_streams.
    flag_properties: dict[str, str] = field(default_factory=dict)
    # A KV cache of a fixed size, in GiB.
    cache_gib: int | None = None
    # It takes turns with another model of its graph on the same device, as a draft model does.
    takes_turns: bool = False
    # Its group under idle unloading, which loads one group at a time. None if it is always loaded.
    group: str | None = None

    @property
    def name(self) -> str:
        return str(self.config["name"])

    @property
    def device(self) -> str:
        return self.config.get("target_device") or self.default_device

    @property
    def target(self) -> Target:
        """The parsed device. An invalid name, which the checks report, gives no device at all."""
        return parse_target(self.device) or Target("", ())

    @property
    def properties(self) -> dict[str, Any]:
        """The properties that reach its device, with those under DEVICE_PROPERTIES on top."""
        passed = self.flag_properties | renamed(self.config.get("plugin_config", {}))
        per_device = passed.get(PER_DEVICE)
        return passed | (per_device.get(self.device, {}) if isinstance(per_device, dict) else {})

    @property
    def copies(self) -> int:
        """How many thread pools it keeps busy at once: one a version, and one for a whole graph."""
        return int(not self.takes_turns) if self.is_graph else max(1, len(self.networks))

    def label(self, part: str) -> str:
        """The name of one of its networks in messages and tables."""
        return f"{self.name} ({part})" if len(self.networks) > 1 else self.name


def list_loaded_sets(servables: Sequence[Servable]) -> list[list[Servable]]:
    """Each set of `servables` that is loaded together: one group, and those without a group."""
    groups = dict.fromkeys(each.group for each in servables if each.group) or [None]
    return [[each for each in servables if each.group in (None, group)] for group in groups]


class ModelReader:
    """Reads model files, each once, for one release of the server.

    `gpus` gives the GPUs in the server's order of preference. `has_extension` says that the
    server loads custom operations, which the OpenVINO here lacks.
    """

    def __init__(
        self, release: Release, gpus: Callable[[], list[str]], *, has_extension: bool = False
    ) -> None:
        self.release, self.has_extension = release, has_extension
        self.read = functools.cache(read_network)
        self._gpus = gpus

    def servable(self, config: Document, **details: Any) -> Servable:
        """A servable on the device that the server would choose where `config` names none."""
        chooses = not config.get("target_device") and self.release.has(releases.PREFERS_GPU)
        return Servable(config, next(iter(self._gpus() if chooses else ()), "CPU"), **details)


@dataclass
class Served:
    """What the server would load, in its order, and what was learned on the way.

    `unchecked` has a phrase for each thing that could not be followed, and `files` are the
    files that were read.
    """

    servables: list[Servable] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    def add_broken(self, name: str, cause: str, fix: str) -> None:
        self.findings.append(MODEL_BROKEN.error(f"Model {name!r}: {cause}", fix))

    def add_unreadable(self, name: str, what: object, fix: str = "") -> None:
        """Record a model that may be fine for the server, though we cannot read it."""
        message = f"Model {name!r} is unchecked: {what} cannot be read here."
        fix = fix or "Check the path. If it is one inside a container, pass --container-path."
        self.findings.append(MODEL_UNCHECKED.warning(message, fix))
        self.unchecked.append(f"the files and weights of {name!r}")
