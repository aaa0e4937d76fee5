"""What must happen before torch loads: OpenMP's settings, and a restart with an allocator.

By the time a handler runs it is too late for a restart: the frontend is connected, and would take
it for a crash.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path

from servepin import ServepinError, disabled
from servepin.files import load_yaml, read_text
from servepin.pools import shorten_openmp_spin

from ..config.model_config import read_model_config
from .allocator import find_library, is_loaded

_RESTARTED = "SERVEPIN_PRELOADED"


def prepare_worker(model_dir: str) -> None:
    """Does nothing in a process that is not a TorchServe worker."""
    if sys.platform != "linux" or _RESTARTED in os.environ or disabled(os.environ):
        return
    # Without /proc, or if the restart fails, the worker serves and reports the missing allocator.
    with contextlib.suppress(OSError):
        arguments = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[1:-1]
        # The frontend also runs pip and venv with the model's folder on the path.
        if not any(word.endswith("model_service_worker.py") for word in arguments):
            return
        shorten_openmp_spin()
        allocator = read_model_config(unpacked_config(model_dir), os.environ).allocator
        library = find_library(allocator) if allocator and not is_loaded(allocator) else None
        if library is not None:
            preloads = f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()
            environ = {**os.environ, "LD_PRELOAD": preloads, _RESTARTED: "1"}
            os.execve(sys.executable, [sys.executable, *arguments], environ)


def unpacked_config(model_dir: str) -> object:
    """The model-config.yaml of an unpacked archive. TorchServe itself reports a broken one."""
    try:
        manifest = json.loads(read_text(Path(model_dir, "MAR-INF/MANIFEST.json")))
        name = manifest["model"]["configFile"]
        return load_yaml(read_text(Path(model_dir, name)), name)
    except (ServepinError, ValueError, LookupError, TypeError):
        return {}
