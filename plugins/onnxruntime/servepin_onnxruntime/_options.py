"""SessionOptions for a session that the caller builds."""

from __future__ import annotations

import contextlib
from typing import Any

from servepin import Placement
from servepin.pools.onnxruntime import AFFINITIES, add_entry, limit_spinning, set_width, thread_caps
from servepin.runtimes import automatic_worker


def session_options(placement: Placement | None = None, options: Any = None) -> Any:
    """Options whose pool has the placement's size and sits on its cores.

    The first core is left for the thread that calls `run`. With no placement the process joins,
    which pins that thread and the pool. `options` are changed and returned; their thread count
    is a cap, and their other settings stay.
    """
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    bind = placement is not None and placement.pinned
    if placement is None:
        worker = automatic_worker()
        if not worker.active:
            return options
        # The session's width is for good, so it must not be that of a passing share.
        placement = worker.placement._replace(threads=worker.fair_threads)
    set_width(options, placement.threads, thread_caps(options))
    limit_spinning(options)
    width = options.intra_op_num_threads
    if bind and width > 1:
        ids = [str(cpu + 1) for cpu in placement.cpus]  # ONNX Runtime counts from 1
        helpers = (",".join(ids[place % len(ids) :: width]) for place in range(1, width))
        with contextlib.suppress(RuntimeError):  # too long for this release: the mask must do
            add_entry(options, AFFINITIES, ";".join(helpers))
    return options
