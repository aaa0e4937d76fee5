"""Everything that a launch tells vLLM about placement, read once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from servepin import CpuSet, Finding, FindingCode, ServepinError
from servepin.hooks import Launch, Report

from ..config.binding import BIND, MAX_RANKS, parse_groups
from ..config.change import Change
from ..config.flags import parse_ids, read_flags
from ..config.model import Model, read_model
from ..config.ranks import Ranks
from ..config.release import NEWEST, OLDEST, Release
from .command import engine_arguments
from .device import Device, device_of

BAD_VARIABLE = FindingCode(
    "vllm-bad-variable",
    "vLLM stops at the value of this variable. Its keywords are lower case, its lists have no "
    "strides, and a blank number is not the same as an unset one. Write it as the fix says, and "
    "check again.",
)
CACHE = "VLLM_CPU_KVCACHE_SPACE"
MEMORY_NODES = "CPU_VISIBLE_MEMORY_NODES"
RESERVED = "VLLM_CPU_NUM_OF_RESERVED_CPU"
GIB = 1 << 30

Value = TypeVar("Value")


class Settings(NamedTuple):
    """What a launch asks of vLLM. None stands for a setting that is not given.

    `groups` are the user's own, and `cache` is one rank's KV cache in bytes. `unbound_by` names
    the setting that keeps vLLM from binding threads. With `placed_elsewhere`, Ray or another
    launcher starts or places the ranks. `faults` are findings for what vLLM would stop at, or
    not read. `start_mask` is the mask that `run` will start the server with, if it sets one.
    `env_memory_nodes` is CPU_VISIBLE_MEMORY_NODES, and `memory_nodes` applies `--device-ids` to it.
    """

    release: Release
    device: Device
    flags: Mapping[str, Any]
    ranks: Ranks
    model: Model
    groups: tuple[CpuSet, ...] | None
    unbound_by: str | None
    placed_elsewhere: bool
    memory_nodes: tuple[int, ...] | None
    env_memory_nodes: tuple[int, ...] | None
    reserved: int | None
    cache: int | None
    faults: list[Finding]
    other_flags: list[str]
    start_mask: CpuSet | None = None

    @property
    def auto(self) -> bool:
        """Whether vLLM would choose the groups, a node for each."""
        return self.groups is None and not (self.unbound_by or self.placed_elsewhere)

    @property
    def floating(self) -> bool:
        """Whether the ranks start on this host, with threads that vLLM does not bind."""
        return bool(self.unbound_by) and not self.placed_elsewhere


def changed(launch: Launch, change: Change) -> Launch:
    """The launch after a change. Its flags go last, since the last occurrence wins."""
    return launch.with_added(*change.flags).with_env(change.env)


def read_settings(launch: Launch, report: Report | None = None) -> Settings | None:
    """The settings, or None for a launch that we cannot judge. `report` is told why not."""
    report = Report() if report is None else report
    arguments, env = engine_arguments(launch) or (), launch.env
    if {"-h", "--help"} & {word.split("=")[0] for word in arguments}:
        report.unchecked.append("a command that only prints help")
        return None
    installed = launch.installed_version("vllm")
    release = Release.parse(report.server_version(launch, "vLLM", found=installed, assumed=NEWEST))
    device = device_of(launch, installed, release)
    if not device.is_cpu:
        report.unchecked.append(f"a launch that is not for the CPU backend: {device.reason}")
        return None
    if release.too_old:
        report.unchecked.append(f"ranks, threads and memory of a vLLM before {OLDEST}")
        return None
    if device.guessed:
        report.unchecked.append(f"the device: the CPU is assumed, since {device.reason}")
    flags, faults, other_flags = read_flags(arguments, launch.local_path)

    def variable(name: str, read: Callable[[str], Value], expected: str) -> Value | None:
        try:
            return read(env[name]) if name in env else None
        except ServepinError:
            raise
        except ValueError:
            message = f"vLLM cannot use {name}={env[name][:80]!r}."
            faults.append(BAD_VARIABLE.error(message, f"Give {expected}."))
            return None

    ranks = Ranks.of(flags)
    siblings = variable("VLLM_DP_SIZE", _at_least(1), "a whole number from 1") or 1
    if by_hand := ranks.dp == 1 < siblings:  # one process a replica, all with one binding
        ranks = ranks._replace(dp=siblings, replicas=siblings)
    if ranks.local > MAX_RANKS:
        raise ServepinError(f"{ranks} is over {MAX_RANKS} ranks on one host.", "Lower the sizes.")
    if not ranks.local:
        report.unchecked.append("ranks, since none starts on this host")
        return None
    launcher = _launcher(flags)
    nodes = variable(MEMORY_NODES, lambda text: parse_ids(text) if text else None, "ids, as 0,1")
    gibibytes = variable(CACHE, _at_least(1), "whole GiB for each rank, such as 40, or unset it")
    flagged_cache = flags.get("cache") if release.reads_cache_flags else None
    unbound = _asks_for_no_binding(env.get(BIND, ""), release)
    example = f"auto, {release.no_binding(ranks.local)}, or lists joined by |, such as '0-7|8-15'"
    return Settings(
        release,
        device,
        flags,
        ranks,
        read_model(flags, env, launch.local_path),
        None if unbound else variable(BIND, _groups, example),
        unbound_by=launcher or _in_process(flags, env, ranks) or unbound,
        placed_elsewhere=bool(
            launcher or by_hand or env.get("VLLM_CPU_SIM_MULTI_NUMA", "0") != "0"
        ),
        memory_nodes=_picked(nodes, flags.get("device_ids")),
        env_memory_nodes=nodes,
        reserved=variable(RESERVED, _at_least(0), "a whole number, or unset it"),
        cache=gibibytes * GIB if gibibytes else flagged_cache,
        faults=faults,
        other_flags=other_flags,
    )


def _at_least(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not least <= int(text) < 1 << 32:
            raise ValueError(text)
        return int(text)

    return read


def _groups(text: str) -> tuple[CpuSet, ...] | None:
    return None if text == "auto" else parse_groups(text)


def _asks_for_no_binding(text: str, release: Release) -> str | None:
    """The setting as the user typed it, if it is this release's word for no binding."""
    return f"{BIND}={text}" if text == release.no_binding(text.count("|") + 1) else None


def _launcher(flags: Mapping[str, Any]) -> str | None:
    """The flag, if any, that has Ray or an external launcher start the ranks."""
    if flags.get("executor") in ("ray", "external_launcher"):
        return f"--distributed-executor-backend {flags['executor']}"
    return "--data-parallel-backend ray" if flags.get("dp_backend") == "ray" else None


def _in_process(flags: Mapping[str, Any], env: Mapping[str, str], ranks: Ranks) -> str | None:
    """The setting, if any, that runs the one rank inside the engine, where nothing binds it."""
    in_process = ranks.per_replica == 1 and flags.get("executor") != "mp"
    if in_process and (value := env.get("VLLM_ENABLE_V1_MULTIPROCESSING", "1")) != "1":
        return f"VLLM_ENABLE_V1_MULTIPROCESSING={value}"
    return None


def _picked(nodes: tuple[int, ...] | None, ids: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """`--device-ids` are nodes, or with the variable set, places in its list."""
    if nodes and ids:
        return tuple(nodes[place] for place in ids if 0 <= place < len(nodes))
    return ids or nodes
