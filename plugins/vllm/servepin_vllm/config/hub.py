"""Find a model's files in a local folder or the Hugging Face cache, without the network."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from servepin import read_text

from .config_file import Locate


def find_model(
    name: str, revision: str, download_dir: str | None, env: Mapping[str, str], locate: Locate
) -> list[Path]:
    """The folders that hold files of the model. `--download-dir` gets only its weights."""
    if name and os.path.exists(locate(name)):
        return [locate(name)]
    caches = [locate(cache) for cache in (download_dir, _cache(env)) if cache]
    repository = "models--" + name.replace("/", "--")
    return [found for cache in caches for found in _snapshot(cache / repository, revision)]


def _cache(env: Mapping[str, str]) -> str:
    user_cache = env.get("XDG_CACHE_HOME") or f"{env.get('HOME', '~')}/.cache"
    home = env.get("HF_HOME") or f"{user_cache}/huggingface"
    cache = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return os.path.expanduser(cache)


def _snapshot(repository: Path, revision: str) -> Iterator[Path]:
    reference = repository / "refs" / revision
    commit = read_text(reference, limit=1024).strip() if os.path.isfile(reference) else revision
    if os.path.isdir(folder := repository / "snapshots" / commit):
        yield folder
