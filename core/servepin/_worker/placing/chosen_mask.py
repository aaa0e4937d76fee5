"""What to do when the main thread's affinity mask is not the one that servepin set."""

from __future__ import annotations

import os

from ..._base.cpuset import CpuSet
from ..._base.findings import FindingCode
from ..._base.log import debug
from ..._base.openmp import openmp_binds
from ..._base.options import Options
from ..._system.kernel.affinity import move_thread
from ..._system.machine.reader import MachineReader
from ..reporting import Reporter
from ..serving.masks import ThreadMasks

MASK_ADOPTED = FindingCode(
    "mask-adopted",
    "The program, or someone with `taskset -p`, changed the affinity mask of a running worker. "
    "servepin takes that mask as the worker's limit, as it does the mask that a server starts "
    "with, until the mask is changed back. To let servepin choose, remove the call.",
)
MASK_REPLACED = FindingCode(
    "mask-replaced",
    "The program put a thread on CPUs outside its worker's share, or outside the `cpus` option. "
    "Those may belong to another worker, so servepin moved the thread back. Choose CPUs with the "
    "`cpus` option instead.",
)


class ChosenMask:
    """Takes a mask that the program chose as its limit, and leaves any other to be set again."""

    def __init__(self, reader: MachineReader, masks: ThreadMasks, report: Reporter) -> None:
        self._reader, self._masks, self._report = reader, masks, report
        self._started_with = reader.mask
        self._ours_before: frozenset[int] | None = None

    def review(self, options: Options) -> None:
        """Look at the main thread's mask, and change the reader's limit if the program chose it."""
        mask, own = self._masks.foreign_main_mask(), self._masks.own
        if mask is None or openmp_binds(os.environ):
            return
        cpuset = frozenset(self._reader.cpuset())
        if mask != self._masks.foreign_main_mask():  # the cpuset is changing right now
            return
        if mask in (cpuset, self._ours_before):
            debug("the mask was widened to %s, and is set again", sorted(mask))
            self._reader.mask, self._ours_before = self._started_with, None
        elif mask == own & cpuset or (self._masks.was_ours(mask) and not mask < own):
            debug("the mask drifted to %s, and is set again", sorted(mask))
        elif mask < own and mask == _usable_part(own):
            debug("a CPU is going offline, which leaves %s", sorted(mask))
        elif options.cpus is not None and not options.cpus & CpuSet(mask):
            self.report_replaced(mask)
        else:
            self._reader.mask, self._ours_before = CpuSet(mask), self._ours_before or own
            message = (
                f"This worker's mask was changed to CPUs {CpuSet(mask)}, so it stays on those."
            )
            self._report(MASK_ADOPTED.note(message, "Nothing, or remove the call that sets it."))

    def report_replaced(self, mask: frozenset[int]) -> None:
        if not openmp_binds(os.environ):
            message = (
                f"A thread was put on CPUs {CpuSet(mask)}, and is moved back to this worker's CPUs "
                f"{CpuSet(self._masks.own)}."
            )
            self._report(MASK_REPLACED.warning(message, "Choose CPUs with the cpus option."))


def _usable_part(cpus: frozenset[int]) -> set[int]:
    """Those of the CPUs that the kernel lets this thread use.

    A CPU that goes offline leaves every mask some time before it leaves the cpuset's list.
    """
    move_thread(0, cpus)
    return os.sched_getaffinity(0)
