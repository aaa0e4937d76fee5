"""What a worker and its ledger hold over a long life, and what a join costs in a crowd.

These fork many workers, so a test runs them in a process of their own: `in_subprocess`.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness.faults.workers import ROOT, WorkerGroup, two_cores
from harness.processes import wait_for
from servepin._ledger.folder import Folder
from servepin._ledger.members import read_members
from servepin._system.machine.sysroot import field

_ROUNDS = 10
_SETTLE_SECONDS = 1.2  # for all to have seen that the last newcomer is gone
# What may come and go without being a leak. Entries and plans vary with each worker's activity.
_SLACK = {"rss_bytes": 512 << 10, "heap_blocks": 100, "ledger_bytes": 512}


def _least_count(folder):
    """A worker opens files for a moment whenever it checks on its peers."""
    counts = []
    for _ in range(10):
        counts.append(len(os.listdir(folder)))
        time.sleep(0.003)
    return min(counts)


def _ledger_sizes():
    """The size of each file, from the smallest of a few looks: a worker may be rewriting one."""
    looks = []
    while len(looks) < 3:
        with contextlib.suppress(FileNotFoundError):
            looks.append([f.stat().st_size for f in Path(os.environ["SERVEPIN_DIR"]).iterdir()])
        time.sleep(0.003)
    return min(looks, key=len)


def _holdings(member):
    blocks, process = member.call("heap_blocks"), Path(f"/proc/{member.pid}")
    sizes = _ledger_sizes()
    return {
        "rss_bytes": int(field((process / "status").read_text(), "RssAnon").split()[0]) << 10,
        "heap_blocks": blocks,
        "descriptors": _least_count(process / "fd"),
        "threads": _least_count(process / "task"),
        "ledger_files": len(sizes),
        "ledger_bytes": sum(sizes),
    }


def long_life(requests, joins, leak=False):
    """One worker serves, borrows from an idle one, and sees others join and be killed.

    A third leaves and joins again as often. Holdings are taken after a warm-up and each round.
    """
    with WorkerGroup() as group:
        server, idle, returner = group.start(), group.start(), group.start()
        server.call("join")
        idle.call("join")
        idle.call("ready")
        samples, loans = {"server": [], "returner": []}, []
        for _ in range(1 + _ROUNDS):
            for _ in range(joins // _ROUNDS):
                visitor = group.start()
                visitor.call("join")
                server.call("request", 0, 0)
                group.kill(visitor)
                returner.call("join")
                returner.call("request", 0, 0)
                returner.call("leave")
            loans.append(server.call("serve_alone", requests // _ROUNDS, leak))
            samples["server"].append(_holdings(server))
            samples["returner"].append(_holdings(returner))
    grown = [
        f"{who} {what}"
        for who, (first, *_, last) in samples.items()
        for what in first
        if last[what] > first[what] + _SLACK.get(what, 0)
    ]
    return {"requests": requests, "joins": joins, "loans": sum(loans[1:]), "grown": grown} | samples


def crowd(workers, newcomers):
    """`workers` join at once. Then newcomers join them one by one, and are timed."""
    with WorkerGroup() as group:
        for _ in range(workers):
            group.start()
        started = time.monotonic()
        group.call("join")
        at_once = time.monotonic() - started

        def agreed():
            assignments = {
                m.entry.pid: m.assignment for m in read_members(Folder(os.environ)) if m.assignment
            }
            planned = {pid: assignment.placement.cpus for pid, assignment in assignments.items()}
            return planned == {member.pid: member.cpus() for member in group.members}

        wait_for(agreed, 60, "every worker to run where the plan says")
        load = Counter(str(member.cpus()) for member in group.members)
        warnings = {code for member in group.members for code in member.warnings()}
        timings = []
        for _ in range(newcomers):
            time.sleep(_SETTLE_SECONDS)
            newcomer = group.start()
            timings.append(newcomer.call("join"))
            group.kill(newcomer)
    join, join_cpu = map(statistics.median, zip(*timings))
    return {
        "workers": workers,
        "all_at_once_s": round(at_once, 4),
        "join_s": round(join, 4),
        "join_cpu_s": round(join_cpu, 4),
        "workers_per_core": sorted(load.values()),
        "warnings": sorted(warnings),
    }


def in_subprocess(function, *arguments):
    """Run on two cores, with a ledger of its own in memory, as the default one is."""
    call = [sys.executable, "-m", __spec__.name, function.__name__, json.dumps(arguments)]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        env = {**os.environ, "SERVEPIN_DIR": folder}
        return json.loads(subprocess.check_output([*two_cores(), *call], env=env, cwd=ROOT))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
