"""More threads than a CPU quota pays for."""

from __future__ import annotations

from collections.abc import Iterator

from ...._base.findings import Finding, FindingCode, counted
from ..advice import sizing_advice
from ..load import SLACK, Load
from ..model import Sample

_NOTABLE_SHARE = 0.1
THREADS_OVER_QUOTA = FindingCode(
    "threads-over-quota",
    "More threads are busy than the cgroup's CPU quota pays for. Runtimes size their pools by "
    "the host's cores, spend the quota early in each period, and are all stopped for the rest "
    "of it. Run as many compute threads in all as the quota has whole CPUs.",
)
QUOTA_SPENT = FindingCode(
    "quota-spent",
    "The cgroup is throttled, and the server's thread count is not the cause: the quota is "
    "below one CPU, or a front end or another process in the group uses the rest. Raise the "
    "limit if the latency tail matters.",
)


def over_quota(sample: Sample, load: Load) -> Iterator[Finding]:
    blamed: set[int] = set()
    for group, throttling in sorted(sample.throttling.items(), key=lambda item: item[1].quota):
        under = load.of(each for each in load.processes if group in each.quota_groups)
        pids = {process.pid for process in under.processes}
        if pids <= blamed:  # a tighter group has said it
            continue
        quota, throttled = throttling.quota, throttling.share >= _NOTABLE_SHARE
        facts = (
            f"a quota of {counted(quota, 'CPU')}. The kernel throttled {throttling.share:.0%} of "
            f"{counted(throttling.periods, 'period')}, and {under.waiting_share:.0%} of the "
            "threads' time went on waiting to run."
        )
        thread_budget = max(1.0, quota)
        # Some kernels do not book throttled time as waiting, so demand alone may look modest.
        spent_it = throttled and under.running * SLACK >= quota
        too_many = len(under) > thread_budget and (spent_it or under.demand > thread_budget * SLACK)
        if too_many and quota < len(under.cpus):
            blamed |= pids
            advice = sizing_advice(under.processes, int(thread_budget))
            yield THREADS_OVER_QUOTA.warning(f"{under} share {facts}", advice)
        elif throttled:
            yield QUOTA_SPENT.note(
                f"The cgroup of {under} has used up {facts}",
                "Fewer threads would not help. Raise the CPU limit, or move other work out of it.",
            )
