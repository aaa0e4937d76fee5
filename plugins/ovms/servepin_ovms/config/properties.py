"""The keys and values that each device takes in `plugin_config`, as of OpenVINO 2026.5."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .devices import Target, kind

THREADS, STREAMS, PINNING = "INFERENCE_NUM_THREADS", "NUM_STREAMS", "ENABLE_CPU_PINNING"
HINT, MAX_REQUESTS = "PERFORMANCE_HINT", "PERFORMANCE_HINT_NUM_REQUESTS"
PRECISION, PER_DEVICE = "INFERENCE_PRECISION_HINT", "DEVICE_PROPERTIES"
LEGACY = {
    "CPU_THROUGHPUT_STREAMS": STREAMS,
    "GPU_THROUGHPUT_STREAMS": STREAMS,
    "CPU_THREADS_NUM": THREADS,
}
_HINTS = "PERFORMANCE_HINT PERFORMANCE_HINT_NUM_REQUESTS PERF_COUNT EXECUTION_MODE_HINT"
_HARDWARE = f"""{_HINTS} DEVICE_ID NUM_STREAMS WEIGHTS_PATH ENABLE_CPU_PINNING
    INFERENCE_PRECISION_HINT"""
_CPU_AND_GPU = f"""{_HARDWARE} ENABLE_CPU_RESERVATION KV_CACHE_PRECISION
    DYNAMIC_QUANTIZATION_GROUP_SIZE"""
_ACCELERATOR = """CACHE_DIR CACHE_MODE COMPILATION_NUM_THREADS MODEL_PRIORITY MODEL_PTR
    CACHE_ENCRYPTION_CALLBACKS"""
_MULTI = f"""{_HINTS} DEVICE_BIND_BUFFER LOG_LEVEL MODEL_PRIORITY MULTI_DEVICE_PRIORITIES
    SCHEDULE_POLICY"""
_WRITABLE = {
    "CPU": f"""{_CPU_AND_GPU} CPU_DENORMALS_OPTIMIZATION CPU_SPARSE_WEIGHTS_DECOMPRESSION_RATE
        ENABLE_HYPER_THREADING ENABLE_TENSOR_PARALLEL ENABLE_WEIGHTLESS INFERENCE_NUM_THREADS
        KEY_CACHE_GROUP_SIZE KEY_CACHE_PRECISION VALUE_CACHE_GROUP_SIZE VALUE_CACHE_PRECISION
        LOG_LEVEL MODEL_DISTRIBUTION_POLICY SCHEDULING_CORE_TYPE TBB_PARTITIONER""",
    "GPU": f"""{_CPU_AND_GPU} {_ACCELERATOR} ACTIVATIONS_SCALE_FACTOR CONFIG_FILE OFFLOAD_RATIO
        GPU_DISABLE_WINOGRAD_CONVOLUTION GPU_ENABLE_LARGE_ALLOCATIONS GPU_ENABLE_LOOP_UNROLLING
        GPU_ENABLE_LORA_OPERATION GPU_ENABLE_SDPA_OPTIMIZATION GPU_HOST_TASK_PRIORITY
        GPU_QUEUE_PRIORITY GPU_QUEUE_THROTTLE""",
    "NPU": f"{_HARDWARE} {_ACCELERATOR} LOG_LEVEL WORKLOAD_TYPE",
    "AUTO": f"""{_MULTI} COMPILE_FOR_ALL DEVICES_UTILIZATION_THRESHOLD ENABLE_RUNTIME_FALLBACK
        ENABLE_STARTUP_FALLBACK LOW_POWER_DEVICE PERF_CURVE_TABLE""",
    "MULTI": _MULTI,
    "HETERO": "MODEL_DISTRIBUTION_POLICY MULTI_DEVICE_PRIORITIES",
    "BATCH": "AUTO_BATCH_TIMEOUT MULTI_DEVICE_PRIORITIES PERF_COUNT",
}
READ_ONLY = re.compile(
    r"AVAILABLE_DEVICES|COMPATIBILITY_CHECK|DEVICE_(ARCHITECTURE|TYPE)|EXECUTION_DEVICES"
    r"|FULL_DEVICE_NAME|OPTIMIZATION_CAPABILITIES|RANGE_FOR_(STREAMS|ASYNC_INFER_REQUESTS)"
    r"|SUPPORTED_PROPERTIES"
)
_CPU_PRECISIONS = "f32|FP32|f16|FP16|bf16|BF16"
_ANY_PRECISION = "dynamic|undefined|UNSPECIFIED"


class _Rule(NamedTuple):
    """The values that a key takes, as a pattern and in words."""

    pattern: str
    wanted: str


# OpenVINO reads a number's leading digits and ignores the rest, and reads "" as the default.
_NUMBER = r"\+?([0-9]{1,9})(?:[^0-9].*)?"
_COUNT = _Rule(f"|{_NUMBER}", "a whole number")
_SWITCH = _Rule(r"(?i)|yes|no|true|false|on|off|0|1", '"YES" or "NO"')
_RULES = {
    HINT: _Rule("LATENCY|THROUGHPUT|CUMULATIVE_THROUGHPUT", "LATENCY or THROUGHPUT, in capitals"),
    STREAMS: _Rule(f"{_COUNT.pattern}|AUTO|NUMA|-[12]", "a whole number or AUTO"),
    THREADS: _COUNT,
    PINNING: _SWITCH,
    MAX_REQUESTS: _COUNT,
    "ENABLE_CPU_RESERVATION": _SWITCH,
    "ENABLE_HYPER_THREADING": _SWITCH,
    "EXECUTION_MODE_HINT": _Rule("|PERFORMANCE|ACCURACY", "PERFORMANCE or ACCURACY"),
    PRECISION: _Rule(f"|{_CPU_PRECISIONS}|{_ANY_PRECISION}|i8|I8", "f32 or f16"),
    "SCHEDULING_CORE_TYPE": _Rule("|ANY_CORE|[PE]CORE_ONLY", "ANY_CORE, PCORE_ONLY or ECORE_ONLY"),
}
_CPU_RULES = {
    **_RULES,
    PRECISION: _Rule(f"|{_CPU_PRECISIONS}|{_ANY_PRECISION}", "f32, bf16 or f16"),
}


def renamed(plugin_config: Mapping[str, Any]) -> dict[str, Any]:
    """`plugin_config` with the old keys renamed, as the server passes it to OpenVINO."""
    result = {}
    for key, value in plugin_config.items():
        if LEGACY.get(key) == STREAMS and value == key.replace("STREAMS", "AUTO"):
            result[HINT] = "THROUGHPUT"
        elif key == "CPU_THREADS_NUM" and not isinstance(value, str):
            result[key] = value
        else:
            result[LEGACY.get(key, key)] = value
    return result


def writable_keys(target: Target) -> set[str]:
    plugins = [target.mode, *map(kind, target.devices)]
    return {"ENABLE_MMAP", *" ".join(_WRITABLE.get(plugin, "") for plugin in plugins).split()}


def takes_key(target: Target, key: str) -> bool:
    """Whether `target` accepts `key`. An NPU's own keys depend on its driver, so they all pass."""
    on_npu = key.startswith("NPU_") and "NPU" in map(kind, target.devices)
    return on_npu or key in writable_keys(target)


def key_advice(target: Target, key: str) -> str:
    """The fix for a key that `target` does not take."""
    if key in ("AFFINITY", "CPU_BIND_THREAD"):
        return f'Replace {key} with "{PINNING}": "YES" or "NO".'
    if key == "CACHE_DIR":
        return "Remove it, and start the server with --cache_dir."
    tidy = LEGACY.get(key, key).strip().upper()[:80]
    close = difflib.get_close_matches(tidy, sorted(writable_keys(target)), n=1, cutoff=0.85)
    if key == "CPU_THREADS_NUM" and close:
        return f"Write {THREADS}: the server renames the old key only when its value is a string."
    return f"Write {close[0]}." if close else f"Remove {key} from that plugin_config."


def wanted_value(target: Target, key: str, value: object) -> str | None:
    """What OpenVINO takes for `key` on `target`, or None if it accepts `value`."""
    rule = (_CPU_RULES if target.devices == ("CPU",) else _RULES).get(key)
    if rule is None:
        return None
    number_for_switch = rule is _SWITCH and type(value) in (int, float)
    accepted = not number_for_switch and re.fullmatch(rule.pattern, str(value).strip())
    return None if accepted else rule.wanted


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("yes", "true", "on", "1")


def count(value: object) -> int:
    """A count of threads or streams, or 0 where it is left to OpenVINO."""
    found = re.fullmatch(_NUMBER, str(value).strip())
    return int(found[1]) if found else 0


def has_value_rule(key: str) -> bool:
    """Whether `wanted_value` knows the values of `key`."""
    return key in _RULES
