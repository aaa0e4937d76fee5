"""The models that one graph node loads: a model and its draft, or the stages of a diffusion."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError

from ..config import releases
from ..config.graphs import ModelNode
from ..config.paths import Paths
from .repository import model_files
from .servables import ModelReader, Servable, Served

_OLD_DEFAULT_CACHE_GIB = 8
# An image node names one device, or one for each of these stages. Each has its own subfolders.
_DIFFUSION_STAGES = {
    "text encoder": ("text_encoder", "text_encoder_2", "text_encoder_3"),
    "denoiser": ("unet", "transformer"),
    "VAE": ("vae_encoder", "vae_decoder"),
}


def add_node_models(
    served: Served,
    reader: ModelReader,
    name: str,
    node: ModelNode,
    paths: Paths,
    *,
    set_in: str,
    downloads: bool = False,
) -> None:
    """Add the node's models to `served`. With `downloads`, the server fetches missing files."""
    if node.has_template_mode and reader.release.has(releases.TEMPLATE_MODE_RENAMED):
        cause = f"{set_in} sets chat_template_mode, which OVMS 2026.5 renamed."
        raise ServepinError(cause, "Rename the field to chat_template_engine.")
    folder = paths.local(node.models_path)
    if node.task == "image_generation":
        parts = _diffusion_parts(name, node, folder)
    else:
        parts = [_Part(name, node.device, folder, _files(folder), _cache_gib(reader, node))]
        if node.draft_models_path:
            draft = paths.local(node.draft_models_path)
            device = node.draft_device or node.device
            parts.append(
                _Part(f"{name} (draft)", device, draft, _files(draft), node.draft_cache_size)
            )
    added: list[Servable] = []
    for part in parts:
        config = {
            "name": part.name,
            "target_device": part.device,
            "plugin_config": node.plugin_config,
        }
        servable = reader.servable(config, is_graph=True, set_in=set_in)
        servable.takes_turns = any(other.device == servable.device for other in added)
        # The stateful pipelines, which an NPU always uses, have no paged cache.
        if node.pipeline_type not in ("LM", "VLM") and servable.device != "NPU":
            servable.cache_gib = part.cache_gib or None
        added.append(servable)
        served.servables.append(servable)
        served.files += part.files
        servable.networks = {str(f.relative_to(part.folder)): reader.read(f) for f in part.files}
        if node.offload_moe_ratio and part is parts[0]:
            servable.networks = {}  # the size of the files is no lower bound on memory
            served.unchecked.append(f"the weights of {name!r}, which offload_moe_ratio reduces")
        elif not part.files and downloads:
            served.unchecked.append(
                f"the weights of {part.name!r}, which are not here as an IR yet"
            )
        elif not part.files:
            served.add_unreadable(part.name, f"a model in {os.path.normpath(part.folder)}")


class _Part(NamedTuple):
    """The files of a node that are compiled for one device."""

    name: str
    device: str
    folder: Path
    files: list[Path]
    cache_gib: int | None = None


def _files(folder: Path) -> list[Path]:
    """OpenVINO GenAI loads only IRs, whatever else an export has left in the folder."""
    return (
        [path for path in model_files(folder) if path.suffix == ".xml"] if folder.is_dir() else []
    )


def _cache_gib(reader: ModelReader, node: ModelNode) -> int | None:
    old_default = not reader.release.has(releases.CACHE_GROWS_BY_DEFAULT)
    if node.cache_size is None and node.task == "text_generation" and old_default:
        return _OLD_DEFAULT_CACHE_GIB
    return node.cache_size


def _diffusion_parts(name: str, node: ModelNode, folder: Path) -> list[_Part]:
    files = {
        stage: [file for subfolder in subfolders for file in _files(folder / subfolder)]
        for stage, subfolders in _DIFFUSION_STAGES.items()
    }
    devices = node.device.split() or [""]
    if len(devices) == 1:
        return [_Part(name, devices[0], folder, [f for stage in files.values() for f in stage])]
    if len(devices) != len(files):
        raise ServepinError(
            f"The device {node.device!r} names {len(devices)} devices.",
            "Name one device, or three: for the text encoder, the denoiser and the VAE.",
        )
    return [
        _Part(f"{name} ({stage})", device, folder, files[stage])
        for stage, device in zip(files, devices)
    ]
