"""Invented samples, on two nodes of four cores where CPUs n and n + 8 are one core."""

import itertools

from servepin import CpuSet, Placement
from servepin._observe.doctor.model import Process, Sample, Thread
from servepin._observe.doctor.rules import diagnose
from servepin._observe.proc.throttling import Throttling

cpus = CpuSet.parse
ALL, NODE_0 = "0-15", "0-3,8-11"
GOMP, IOMP = "/lib/libgomp-1a2b.so.1", "/lib/libiomp5.so"
BIND = {"variables": {"OMP_PROC_BIND": "true"}, "libraries": {GOMP}}
IN_QUOTA = {"quota_groups": ("pod",)}
_ids = itertools.count(2)


def team(mask, count=1, running=1.0, waiting=0.0, **more):
    return [Thread(next(_ids), cpus(mask), running, waiting, **more) for _ in range(count)]


def worker(threads, cpuset=ALL, root=1, **more):
    used = sum(thread.running for thread in threads)
    return Process(threads[0].tid, root, "worker", tuple(threads), cpus(cpuset), used, **more)


def placed(mask, threads, home="0", **more):
    placement = Placement(cpus(mask), cpus("0"), len(cpus(mask)), True, cpus(home))
    return worker(threads, placement=placement, **more)


def server(*workers, mask=ALL, **more):
    """The fields of a sample: an idle first process above these workers."""
    first = worker([Thread(1, cpus(mask))])
    return {"processes": (first, *workers), **more}


def quota(size, throttled):
    return {"pod": Throttling(size, 15, throttled, 0.5)}


def judge(topology, fields):
    return diagnose(Sample(topology, 1.5, **fields))
