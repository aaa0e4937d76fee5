"""Warn of surplus CPU groups inside a plain `vllm serve`, and change nothing.

An exception from a plugin stops vLLM, so none gets out of here. The check hangs on a private
class of vLLM's. If that is missing or has changed, vLLM runs as usual, with one warning.
"""

from __future__ import annotations

import functools
import logging
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from servepin import FindingCode, disabled, read_machine

from ..config.binding import BIND, parse_groups
from ..config.flags import read_flags
from ..config.group_count import surplus_groups
from ..config.model import Model
from ..config.ranks import Ranks

BINDING_UNCHECKED = FindingCode(
    "vllm-binding-unchecked",
    "Inside a plain `vllm serve`, servepin compares the CPU groups with the ranks through a "
    "private class that vLLM has since 0.20. In this vLLM the class is missing or different, so "
    "that check is skipped and vLLM runs as usual. `servepin check` makes the same comparison "
    "before the start.",
)
_LOG = logging.getLogger("vllm.servepin")  # below vLLM's logger, to share its handlers
_warned = False


def register() -> None:
    """Check the groups when vLLM reads them, if there are several."""
    try:
        if "|" in os.environ.get(BIND, "") and not disabled(os.environ):
            _wrap_binding_manager()
    except Exception as error:
        # Each of vLLM's processes fails here in the same way, so only the first says so.
        if multiprocessing.parent_process() is None:
            _warn_unchecked(error)


def _wrap_binding_manager() -> None:
    from vllm.platforms import current_platform

    if not current_platform.is_cpu():
        return
    # The first place in vLLM that has both the groups and the parallel sizes.
    from vllm.utils.ompmultiprocessing import OMPProcessManager

    original = OMPProcessManager.__init__
    if getattr(original, "servepin_wrapper", False):
        return

    @functools.wraps(original)
    def init_and_check(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        try:
            _warn_of_surplus((*arguments, *keywords.values())[0].parallel_config)
        except Exception as error:
            _warn_unchecked(error)

    init_and_check.servepin_wrapper = True  # type: ignore[attr-defined]
    OMPProcessManager.__init__ = init_and_check


def _warn_unchecked(error: Exception) -> None:
    global _warned
    _LOG.debug("servepin: the check of %s failed", BIND, exc_info=error)
    if not _warned:
        _warned = True
        finding = BINDING_UNCHECKED.warning(
            f"{BIND} could not be compared with the ranks ({type(error).__name__}: {error}).",
            "Run `servepin check -- COMMAND` on this command.",
        )
        _LOG.warning("servepin: %s", finding)


def _warn_of_surplus(parallel: Any) -> None:
    if parallel.data_parallel_rank_local:
        return  # the first replica warns for all
    replicas = _replicas(parallel)
    pp = getattr(parallel, "pipeline_parallel_size", 1)
    pcp = getattr(parallel, "prefill_context_parallel_size", 1)
    tp = parallel.local_world_size // (pp * pcp)
    if tp * pp * pcp != parallel.local_world_size:  # the replica spans hosts
        tp, pp, pcp = parallel.local_world_size, 1, 1
    ranks, groups = Ranks(tp, pp, pcp, replicas, replicas), parse_groups(os.environ[BIND])
    if len(groups) > ranks.local and (
        finding := surplus_groups(groups, ranks, Model(), read_machine().topology)
    ):
        _LOG.warning("servepin: %s", finding)


def _replicas(parallel: Any) -> int:
    """How many data-parallel replicas share the binding on this host."""
    # Each replica of a dense model is told that it is alone, but inherits the command line.
    flags = read_flags(sys.argv[1:], Path).values
    told = getattr(parallel, "data_parallel_size_local", 1)
    return max(told, Ranks.of(flags).replicas, int(os.environ.get("VLLM_DP_SIZE", "1")))
