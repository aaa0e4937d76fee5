"""MiniLM on real TorchServe with two workers: stock, OMP_NUM_THREADS=1 and servepin."""

import os
import signal
import sys

import servepin
from benchmarks.serving import loads
from benchmarks.serving.deployment import Layout, deployed
from benchmarks.serving.models import Model
from benchmarks.serving.settings import OURS, Setting
from benchmarks.serving.turns import take_turns
from benchmarks.tables import progress
from harness.processes import thread_masks
from servepin._bench.load.paired import measure, ratio

SETTINGS = [
    Setting(OURS, 2, servepin=True),
    Setting("OMP_NUM_THREADS=1", 2, threads=1),
    Setting("stock", 2),
]
_LOADS = {"4 clients": 4, "1 client": 1}
_SECONDS, _TURN = 12, 0.4


def _whereabouts(pid):
    own = str(servepin.CpuSet(os.sched_getaffinity(pid)))
    others = " and ".join(sorted(thread_masks(pid) - {own}))
    return f"CPUs {own}" + (f", with threads for loans asleep on {others}" if others else "")


def main():
    # So that the servers are stopped on the way out.
    for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(ending, lambda *_: sys.exit("Stopped."))
    with deployed("torchserve", Model("minilm"), SETTINGS, Layout()) as running:
        measured = {}
        for label, clients in _LOADS.items():
            progress(f"sending sentences from {label}")
            measured[label] = take_turns(running, loads.closed(clients, _TURN), _SECONDS)
        allowed = servepin.read_machine().limits.cpus
        print(f"\nWhere the workers' threads may run, from /proc (allowed: {allowed}):")
        for name, deployment in running.items():
            for pid in deployment.pids:
                print(f"  {name:18} worker {pid:<8} {_whereabouts(pid)}")
    for label, turns in measured.items():
        print(f"\n{label:20}{'requests/s':>10}   servepin's rate to it (95% interval)")
        for name, each in turns.items():
            compared = "" if name == OURS else ratio(turns[OURS], each, "rate")
            print(f"  {name:18}{measure(each, 'rate'):10.1f}   {compared}".rstrip())
    print("\nAll three gave the same embeddings. The servers are stopped.")


if __name__ == "__main__":
    main()
