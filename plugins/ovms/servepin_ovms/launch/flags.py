"""The flags of `ovms`, and the ones that would stop it at start-up."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import Finding, FindingCode, counted
from servepin.hooks import Launch

from ..config import releases
from ..config.config_file import PREPROCESSING_KEYS
from ..config.releases import Availability, Release
from ..config.workers import USUAL_OPEN_FILES, most_rest_workers
from .environment import counted_cpus, in_recognised_container, open_files_limit

Flags = dict[str, str]  # by name, without the dashes

# The settings of a classic model, which a config file or a graph holds otherwise.
MODEL_FLAGS = (
    "batch_size", "shape", "nireq", "model_version_policy", "target_device", "plugin_config",
)  # fmt: skip
# The flags of a task that become OpenVINO properties.
PROPERTY_FLAGS = {
    "num_streams": "NUM_STREAMS",
    "kv_cache_precision": "KV_CACHE_PRECISION",
    "model_distribution_policy": "MODEL_DISTRIBUTION_POLICY",
}
_CHECKED_TASK_FLAGS = (
    "cache_size", "pipeline_type", "draft_source_model", "draft_model_path", "draft_device",
    *PROPERTY_FLAGS,
)  # fmt: skip
# Only a generative task takes these, so each tells the server to build a graph from the flags.
TASK_FLAGS = (
    *_CHECKED_TASK_FLAGS, "max_num_seqs", "max_num_batched_tokens", "enable_prefix_caching",
    "dynamic_split_fuse", "reasoning_parser", "tool_parser", "enable_tool_guided_generation",
    "cache_interval_multiplier", "max_prompt_len", "normalize", "truncate", "pooling",
    "max_allowed_chunks", "resolution", "max_resolution", "default_resolution", "guidance_scale",
    "num_images_per_prompt", "max_num_images_per_prompt", "default_num_inference_steps",
    "max_num_inference_steps", "model_type", "vocoder", "draft_eagle3_mode", "max_length",
    "max_batch_size", "chat_template_engine", "input_video_fps", "input_video_max_frames",
    "offload_moe_ratio",
)  # fmt: skip
_ADDED_IN_2026_4 = (
    "idle_unload_timeout_seconds", "group_name", "disable_input_count_validation", "max_length",
    "draft_model_path", "draft_device", "draft_eagle3_mode",
)  # fmt: skip
_ADDED_IN_2026_5 = (
    "json_max_complexity", "memory_trimming_interval_seconds", "max_image_decode_pixels",
    "max_video_decode_pixels", "max_encoded_video_file_size_bytes", "max_batch_size",
    "allow_unestimatable_image_formats", "chat_template_engine", "input_video_fps",
    "input_video_max_frames", "offload_moe_ratio",
)  # fmt: skip
_FLAG_AVAILABILITY = {
    **dict.fromkeys(PREPROCESSING_KEYS[1:], Availability(releases.PREPROCESSING_FLAGS_ADDED)),
    **dict.fromkeys(_ADDED_IN_2026_4, Availability((2026, 4))),
    **dict.fromkeys(_ADDED_IN_2026_5, Availability((2026, 5))),
    "custom_node_resources_cleaner_interval_seconds": Availability(removed=(2026, 5)),
}
_SOURCE_FLAGS = (
    "config_path", "model_name", "model_path", "task", "source_model", "model_repository_path",
)  # fmt: skip
_MAX_UINT32, _MAX_UINT64 = (1 << 32) - 1, (1 << 64) - 1
_RANGES = {
    "port": (0, 65535),
    "rest_port": (0, 65535),
    "grpc_workers": (1, 10000),
    "grpc_max_threads": (0, _MAX_UINT32),
    "rest_workers": (2, 10000),
    "cache_size": (0, _MAX_UINT32),
    "idle_unload_timeout_seconds": (0, _MAX_UINT32),
    "memory_trimming_interval_seconds": (0, _MAX_UINT32),
    "json_max_complexity": (1, _MAX_UINT64),
    "max_image_decode_pixels": (0, _MAX_UINT64),
    "max_video_decode_pixels": (0, _MAX_UINT64),
    "max_encoded_video_file_size_bytes": (0, _MAX_UINT64),
    "max_length": (1, _MAX_UINT32),
    "max_batch_size": (1, _MAX_UINT32),
    "input_video_max_frames": (1, _MAX_UINT32),
    "offload_moe_ratio": (0, 100),
}
_CHECKED = (*_SOURCE_FLAGS, *MODEL_FLAGS, *_CHECKED_TASK_FLAGS, *_RANGES, "metrics_enable")
_NOT_SERVING = (
    "-h", "--help", "--version", "--pull", "--list_models", "--configure", "--add_to_config",
    "--remove_from_config",
)  # fmt: skip

FLAG_INVALID = FindingCode(
    "ovms-flag-invalid",
    "The server checks its flags at start-up and exits on this one. Change it as the fix says.",
)
NO_PORT = FindingCode(
    "ovms-no-port",
    "From 2025.1, the server does not start without `--port` or `--rest_port`. Add one of them.",
)
GRPC_WORKERS = FindingCode(
    "ovms-grpc-workers",
    "The server refuses more gRPC workers than CPUs, and from 2026.2 it counts the mask and "
    "the quota in a container. Lower `--grpc_workers`; `servepin run` does so itself.",
)
REST_WORKERS = FindingCode(
    "ovms-rest-workers",
    "From 2026.2, the server exits when `--rest_workers` is above (open files - 15) / 6, where "
    "open files is the limit that `ulimit -n` shows. Lower the flag, or raise the limit.",
)


def serves(launch: Launch) -> bool:
    """False for a command that only prints something, downloads a model or edits a config."""
    return bool(launch.arguments) and not launch.has_flag(*_NOT_SERVING)


def read_flags(launch: Launch) -> Flags:
    """Every flag of the command with its last value, which is empty for a switch."""
    names = {word.partition("=")[0] for word in launch.arguments if word.startswith("--")}
    return {flag.name[2:]: flag.value or "" for flag in launch.find_flags(*names)}


def find_model_flags(flags: Flags, release: Release) -> list[str]:
    """The names in `flags` that `release` treats as settings of a single classic model."""
    names = [*MODEL_FLAGS, *PREPROCESSING_KEYS]
    if release.has(releases.INPUT_COUNT_PER_MODEL):
        names.append("disable_input_count_validation")
    # The server treats an empty --target_device as absent, and any other empty flag as set.
    return [name for name in names if name in flags and (flags[name] or name != "target_device")]


def unchecked_flags(flags: Flags) -> list[str]:
    return [f"--{name}" for name in flags if name not in _CHECKED]


def number(flags: Flags, name: str) -> int:
    """A flag's value, or 0 where it is absent or not a whole number."""
    text = flags.get(name, "")
    return int(text) if _is_number(text) else 0


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 20


def refused(cause: str, fix: str) -> Finding:
    return FLAG_INVALID.error(f"The server will not start: {cause}.", fix)


def check_flags(launch: Launch, flags: Flags, release: Release) -> Iterator[Finding]:
    for name, (low, high) in _RANGES.items():
        if name in flags and not (_is_number(flags[name]) and low <= int(flags[name]) <= high):
            fix = f"Give a whole number from {low} to {high}."
            yield refused(f"--{name} is {flags[name][:40]!r}", fix)
    for name in filter(_FLAG_AVAILABILITY.__contains__, flags):
        if rejection := _FLAG_AVAILABILITY[name].describe_rejection(release):
            yield refused(f"the command has --{name}, {rejection}", f"Remove --{name}.")
        elif name in PREPROCESSING_KEYS and not flags.get("layout"):
            yield refused(f"--{name} needs --layout", f"Add --layout, or remove --{name}.")
    yield from _check_ports(flags, release)
    yield from _check_workers(launch, flags, release)


def _check_ports(flags: Flags, release: Release) -> Iterator[Finding]:
    port, rest_port = number(flags, "port"), number(flags, "rest_port")
    if port and port == rest_port:
        yield refused(f"--port and --rest_port are both {port}", "Give each its own port.")
    if not port and not rest_port and release.has(releases.PORT_REQUIRED):
        yield NO_PORT.finding(
            "error" if release.certain else "warning",
            "Neither --port nor --rest_port is set, and OVMS 2025.1 or later needs one.",
            "Add --port 9000 or --rest_port 8000.",
        )
    for name in ("rest_workers", "metrics_enable"):
        if flags.get(name, "false") != "false" and not rest_port:
            yield refused(f"--{name} needs a REST port", "Add --rest_port 8000.")


def _check_workers(launch: Launch, flags: Flags, release: Release) -> Iterator[Finding]:
    if (workers := number(flags, "grpc_workers")) > (cpus := counted_cpus(launch, release)):
        # Outside a container that it recognises, the server counts every CPU of the host.
        counts_host = launch.live and not in_recognised_container()
        may_start = counts_host and workers <= len(launch.machine.topology.online)
        yield GRPC_WORKERS.finding(
            "warning" if may_start else "error",
            f"--grpc_workers is {workers}, but the server may use {counted(cpus, 'CPU')}. It "
            "refuses to start with more workers than the CPUs that it counts.",
            f"Pass --grpc_workers {cpus}.",
        )
    known_limit = open_files_limit(launch)
    limit, workers = known_limit or USUAL_OPEN_FILES, number(flags, "rest_workers")
    if workers > max(0, most := most_rest_workers(limit)) and release.has(
        releases.OPEN_FILES_LIMIT_WORKERS
    ):
        yield REST_WORKERS.finding(
            "error" if known_limit else "warning",
            f"--rest_workers is {workers}, but with {'its' if known_limit else 'the usual'} limit "
            f"of {limit} open files, OVMS 2026.2 or later exits above {most}.",
            f"Pass --rest_workers {max(2, most)}, or first run ulimit -n {7 * workers + 15}.",
        )
