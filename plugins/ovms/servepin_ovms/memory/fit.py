"""Verdicts on memory: a known size over a limit is an error, and an estimate over it a warning."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from servepin import Finding, FindingCode
from servepin.console import format_bytes

from ..config.devices import kind
from .device_limits import Devices
from .needs import Buffer
from .pools import HOST, MemoryPool, MemoryPools, Usage, buffer_limit, oversized

GIB = 1 << 30  # also the least that a discrete card plausibly has
_WEIGHT_FORMATS = (("int8", 1.0), ("int4", 0.5))

BUFFER_TOO_LARGE = FindingCode(
    "ovms-buffer-too-large",
    "One tensor, as the GPU would hold it, is larger than a single allocation may be. Every load "
    "fails with `Exceeded max size of memory allocation`. Use int8 or int4 weights, a smaller "
    "`cache_size` or another device.",
)
BUFFER_MAY_NOT_FIT = FindingCode(
    "ovms-buffer-may-not-fit",
    "One buffer is estimated to be over the GPU's allocation limit: an activation, a growing KV "
    "cache, or a weight that the device may unpack or widen. Confirm it with `--verify` on the "
    "device, or use a smaller shape or smaller weights.",
)
MEMORY_EXCEEDED = FindingCode(
    "ovms-memory-exceeded",
    "The weights and fixed KV caches alone are larger than the device's memory, the cgroup's "
    "limit or the node. Use smaller weights or caches, serve fewer versions, or move a model.",
)
MEMORY_MAY_NOT_FIT = FindingCode(
    "ovms-memory-may-not-fit",
    "The known sizes fit, but the estimate with working copies, activations and growing caches "
    "does not. Measure it with `--verify`, or allow more memory.",
)
RELOAD_MAY_NOT_FIT = FindingCode(
    "ovms-reload-may-not-fit",
    "A running server compiles a changed model before it drops the old copy, and the two together "
    "are estimated not to fit. Restart the server instead of letting it reload.",
)
LIMIT_UNCHECKED = FindingCode(
    "ovms-limit-unchecked",
    "A memory limit is unknown, so nothing was proved against it. Pass `--device-limits` for a "
    "device (`SERVEPIN_OVMS_DEVICE_LIMITS` for `servepin check`), or `--root` for a host.",
)
DRIVER_SUSPECT = FindingCode(
    "ovms-driver-suspect",
    "A discrete card reports less than 1 GiB. The usual cause is the driver or a small PCI BAR, "
    "not the card, and a smaller model only hides it. Turn on Resizable BAR, use a newer kernel's "
    "own driver, and look at `clinfo` again.",
)


def check_pools(pools: MemoryPools, devices: Devices) -> Iterator[Finding]:
    yield from pools.findings
    for pool in pools.by_name.values():
        yield from _unchecked(pool, devices)
        yield from _suspect_driver(pool)
        for usage in pool.usages:
            yield from _check_buffers(usage, pool, devices)
        yield from _check_total(pool, devices)


def memory_coverage(pools: MemoryPools) -> tuple[list[str], list[str]]:
    """Phrases for the memory limits that were checked, and for those that were not."""
    used = [p for p in pools.by_name.values() if any(usage.servable for usage in p.usages)]
    checked = [f"weights and KV caches against {_title(p)}" for p in used if p.memory.total]
    unchecked = [f"the memory of {_title(p)}" for p in used if not p.memory.total]
    return checked, unchecked


def check_reload(
    pools: MemoryPools, old: MemoryPools, changed: Collection[str]
) -> Iterator[Finding]:
    """Check that each `changed` model can be reloaded while its old copy is still held."""
    for name, pool in pools.by_name.items():
        before = old.by_name[name].usages if name in old.by_name else []
        usages = [usage for usage in before if usage.servable and usage.servable.name in changed]
        if usages and (total := pool.memory.total):
            usage = max(usages, key=lambda usage: usage.need.size.estimate)
            if total < (peak := pool.size.estimate + usage.need.size.estimate):
                yield RELOAD_MAY_NOT_FIT.warning(
                    f"A running server recompiles {usage.label!r} while it holds the old copy. "
                    f"That takes about {_bytes(peak)}, and {_title(pool)} has {_bytes(total)}.",
                    "Restart the server with the new file, instead of letting it reload.",
                )


def _bytes(size: int) -> str:
    return f"{size:,} bytes ({format_bytes(size)})"


def _title(pool: MemoryPool) -> str:
    name = "the host" if pool.name == HOST else pool.name
    return f"{name} ({pool.memory.name})" if pool.memory.name else name


def _is_suspect(pool: MemoryPool) -> bool:
    total = pool.memory.total or GIB
    return kind(pool.name) == "GPU" and pool.memory.discrete is not False and total < GIB


def _unchecked(pool: MemoryPool, devices: Devices) -> Iterator[Finding]:
    fix = (
        "Give the server's debug log, its clinfo output or JSON: with --device-limits to "
        "ovms-gen-config, or in SERVEPIN_OVMS_DEVICE_LIMITS to servepin."
    )
    if pool.memory.total is None:
        names = ", ".join(dict.fromkeys(usage.label for usage in pool.usages if usage.servable))
        message = f"The memory of {_title(pool)} is unknown, so the total there is unchecked"
        if pool.is_device:
            message += f": {names}. Known devices: {', '.join(devices.known) or 'none'}."
            yield LIMIT_UNCHECKED.warning(message, fix)
        else:
            fix = "Pass --root with a snapshot of the server."
            yield LIMIT_UNCHECKED.note(f"{message}.", fix)
    elif kind(pool.name) == "GPU" and pool.memory.max_allocation is None:
        message = (
            f"The allocation limit of {pool.name} is unknown, so single buffers are unchecked "
            "except against its total memory, which is an upper bound."
        )
        yield LIMIT_UNCHECKED.note(message, fix)


def _suspect_driver(pool: MemoryPool) -> Iterator[Finding]:
    if _is_suspect(pool):
        card = "a discrete card" if pool.memory.discrete else "a card, if it is a discrete one"
        yield DRIVER_SUSPECT.warning(
            f"{_title(pool)} reports {_bytes(pool.memory.total or 0)} of memory, implausibly "
            f"little for {card}. The driver probably sees only a small PCI window of it.",
            "Turn on Resizable BAR in the firmware, and use a newer kernel's own GPU driver in "
            "place of intel-i915-dkms. Then check `clinfo` again.",
        )


def _check_buffers(usage: Usage, pool: MemoryPool, devices: Devices) -> Iterator[Finding]:
    limit = buffer_limit(usage, pool)
    if limit is None or not usage.need.buffers:
        return
    proved = oversized(usage, pool)
    # Of equal buffers the first is named: an embedding rather than the output layer.
    buffer = max(usage.need.buffers, key=lambda buffer: buffer.size.pick(proved))
    size = buffer.size.pick(proved)
    if size <= limit:
        return
    bound = "allows one buffer" if pool.memory.max_allocation else "has a total memory of"
    message = (
        f"Model {usage.label!r}: {buffer.what} needs {'' if proved else 'about '}{_bytes(size)} in "
        f"one buffer, but {_title(pool)} {bound} {_bytes(limit)}."
    )
    ways = [*_shrink_buffer(buffer, usage, pool, limit), *_other_devices(usage, pool, devices)]
    if size <= (pool.memory.total or 0):
        ways.append('set "GPU_ENABLE_LARGE_ALLOCATIONS": "YES" (OVMS 2025.4 or later, slower)')
    if proved:
        yield BUFFER_TOO_LARGE.error(message, _fix(pool, ways))
    else:
        yield BUFFER_MAY_NOT_FIT.warning(message, _fix(pool, ways))


def _check_total(pool: MemoryPool, devices: Devices) -> Iterator[Finding]:
    total = pool.memory.total
    if total is None or pool.size.estimate <= total:
        return
    proved = pool.size.known > total
    needed = pool.size.pick(proved)
    pool = replace(pool, usages=pool.list_loaded(pool.find_peak_group(proved)))
    usages = sorted(pool.usages, key=lambda usage: -usage.need.size.pick(proved))
    parts = [_part(usage, proved) for usage in usages[:6] if usage.need.size.pick(proved)]
    message = (
        f"The models need {'at least' if proved else 'about'} {_bytes(needed)}, but "
        f"{_title(pool)} has {_bytes(total)}: {', '.join(parts)}."
    )
    ways = [*_shrink_total(pool, total, needed - total)]
    ways += _other_devices(usages[0], pool, devices) if pool.is_device else ["allow more memory"]
    if sum(usage.servable is not None for usage in usages) > 1:
        ways.append("serve fewer models or versions")
    if proved:
        yield MEMORY_EXCEEDED.error(message, _fix(pool, ways))
    else:
        yield MEMORY_MAY_NOT_FIT.warning(message, _fix(pool, ways))


def _part(usage: Usage, proved: bool) -> str:
    text = f"{usage.label!r} {format_bytes(usage.need.size.pick(proved))}"
    cache = usage.need.cache.pick(proved)
    return f"{text} (of which KV cache {format_bytes(cache)})" if cache else text


def _fix(pool: MemoryPool, ways: Sequence[str]) -> str:
    start = (
        "Repair the driver first (ovms-driver-suspect). Until then: " if _is_suspect(pool) else ""
    )
    text = start + "; or ".join(ways)
    return f"{text[0].upper()}{text[1:]}."


def _shrink_buffer(buffer: Buffer, usage: Usage, pool: MemoryPool, limit: int) -> Iterator[str]:
    if buffer.cached_in and (gib := limit * buffer.cached_in // GIB) and buffer.size.known:
        yield f"set cache_size to {gib} or less"
    elif not buffer.size.known:
        yield "use a smaller shape or batch size"
    for name, width in _WEIGHT_FORMATS if buffer.elements else ():
        others = pool.size.known - usage.need.float_bytes
        whole = others + usage.need.float_elements * width
        if buffer.elements * width <= limit and whole <= (pool.memory.total or whole):
            yield f"export it with {name} weights ({int(buffer.elements * width):,} bytes)"
            return
    if buffer.elements:
        yield "use a smaller model, as even int4 weights would not fit"


def _shrink_total(pool: MemoryPool, total: int, excess: int) -> Iterator[str]:
    for usage in pool.usages:
        if usage.need.cache.known >= excess:
            # Leave memory for the working copies and activations too, which are only estimated.
            gib = max(0, usage.need.cache.known - (pool.size.estimate - total)) // GIB
            yield f"set cache_size of {usage.label!r} to {gib or '0, which grows on demand'}"
    needs = [usage.need for usage in pool.usages]
    for name, width in _WEIGHT_FORMATS:
        saved = sum(need.float_bytes - need.float_elements * width for need in needs)
        if saved >= excess:
            yield f"export with {name} weights, which saves about {format_bytes(saved)}"
            return


def _other_devices(usage: Usage, pool: MemoryPool, devices: Devices) -> list[str]:
    """The cards that could hold this model alone, and the CPU."""
    pools = [MemoryPool(name, devices.memory(name)) for name in devices.gpus() if name != pool.name]
    fitting = [
        other.name
        for other in pools
        if usage.need.size.estimate <= (other.memory.total or 0) and not oversized(usage, other)
    ]
    return [f"move {usage.label!r} to {' or '.join([*fitting, 'CPU'])}"]
