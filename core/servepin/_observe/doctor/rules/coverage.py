"""Notes on what the sample cannot tell."""

from __future__ import annotations

from collections.abc import Iterator

from ...._base.findings import Finding, FindingCode
from ..load import Load, listed
from ..model import Sample

PROCESS_ENDED = FindingCode(
    "process-ended",
    "A process ended while it was watched, and is left out. Short-lived helpers are normal; "
    "workers that keep ending are not.",
)
PROCESS_UNREADABLE = FindingCode(
    "process-unreadable",
    "Only a process's owner may read its libraries, memory, variables and open files, and the "
    "doctor gives up on maps that take long to read. Some sandboxes also hide waiting times. "
    "Masks, CPU time and quotas are still judged.",
)
NO_SERVER_FOUND = FindingCode(
    "no-server-found",
    "Without a PID, the doctor looks for the command lines that a plugin recognises and for the "
    "workers in `SERVEPIN_DIR`. It found none. Any other process can be named by its PID.",
)


def gaps(sample: Sample, load: Load) -> Iterator[Finding]:
    if sample.ended:
        yield PROCESS_ENDED.note(
            f"Left out, since they ended during the sample: PID {listed(sample.ended)}.",
            "If workers are being restarted, read the server's log, and run this again later.",
        )
    if sample.denied:
        yield PROCESS_UNREADABLE.note(
            f"This user may not read the libraries, variables or open files of PID "
            f"{listed(sample.denied)}, so some faults may be missed.",
            "Run this as the server's user, or with the capability SYS_PTRACE.",
        )
    if sample.too_slow:
        yield PROCESS_UNREADABLE.note(
            f"The memory maps of PID {listed(sample.too_slow)} could not be read in time, so some "
            "faults may be missed.",
            f"Watch for longer, which allows more time: --seconds {4 * sample.seconds:.0f}",
        )
    if sample.processes and not sample.counts_waiting:
        yield PROCESS_UNREADABLE.note(
            "This kernel does not count how long threads wait for a CPU, so too many threads may "
            "be missed.",
            "Compare the server's thread counts with `servepin plan --workers N` by hand.",
        )
    if not sample.processes and not sample.ended:
        yield NO_SERVER_FOUND.note(
            "No running process is a server that a plugin knows, or a worker in the ledger.",
            "Name any process: servepin doctor PID",
        )
