"""`servepin run -- llama-server …`: a fixed claim, and thread counts that fit it."""

from __future__ import annotations

from servepin import FindingCode, counted
from servepin.hooks import Claim, Launch, Mend

from ..config.settings import THREADS, Settings
from .share import CLAIM, Share, share_of, threads_of

SIZED = FindingCode(
    "llama-sized",
    "llama-server cannot change its thread count while it runs, so it holds its cores until it "
    "ends. It takes a core for each of its `--threads`, and without that flag all that are free. "
    "To leave room for a second copy, start each with `servepin run --workers 2`.",
)


def mend(launch: Launch) -> Mend | None:
    settings = Settings(launch)
    if not settings.serves or settings.faults:
        return None
    share = share_of(launch, settings)
    placement, edited, changes = share.placement, launch, []
    for count in settings.counts:
        if threads_of(count, launch.machine.topology) > placement.threads:
            if count.source == THREADS.variable:
                edited = edited.with_env({count.source: str(share.threads)})
            else:
                edited = edited.with_flag(count.setting.flags, share.threads)
            changes.append(f"{count.source} is lowered to {share.threads}")
    if not settings.has_main_count and _needs_a_count(launch, share):
        if settings.is_router:  # a flag would also override the counts in the models' presets
            edited = edited.with_env({THREADS.variable: str(share.threads)})
            changes.append(f"{THREADS.variable}={share.threads} is set")
        else:
            edited = edited.with_flag(THREADS.flags, share.threads)
            changes.append(f"--threads {share.threads} is added")
    if "OMP_NUM_THREADS" not in launch.env:  # for builds that hand long prompts to a BLAS library
        edited = edited.with_env({"OMP_NUM_THREADS": str(placement.threads)})
    message = (
        f"llama-server {'holds' if placement.pinned else 'floats on'} CPUs {placement.cpus} until "
        f"it ends, with room for {counted(placement.threads, 'thread')}"
        + (f": {' and '.join(changes)}." if changes else ".")
    )
    fix = "Nothing. For N copies, start each with `servepin run --workers N`."
    findings = [*share.findings, SIZED.note(message, fix)]
    return Mend.between(launch, edited, claim=Claim(CLAIM, placement), findings=findings)


def _needs_a_count(launch: Launch, share: Share) -> bool:
    """With every core of the host, the server's own choice stands."""
    topology, placement = launch.machine.topology, share.placement
    cores = min(placement.threads, len(topology.cores_in(placement.cpus)))
    return launch.options.smt or cores < len(topology.cores)
