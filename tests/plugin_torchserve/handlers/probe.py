"""What the test handlers share: a small model, and a look at their own process."""

import os
import sys

import threadpoolctl
import torch


def seen():
    servepin = sys.modules.get("servepin")
    worker = servepin and servepin.current_worker()
    return {
        "pid": os.getpid(),
        "mask": sorted(os.sched_getaffinity(0)),
        "torch": torch.get_num_threads(),
        "pools": sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()}),
        "module": servepin and servepin.__file__,
        "name": worker and worker.name,
    }


def compute(rounds=1):
    """Bare operators, so that only the handler can be what is marked. Exact at any width."""
    matrix = (torch.arange(512 * 512) % 3).float().reshape(512, 512)
    for _ in range(rounds):
        product = matrix @ matrix
    return product[7, :4].tolist()


def answer(request, at_load):
    rounds = 40 if request["body"] == "work" else 1
    return dict(seen(), at_load=at_load, result=compute(rounds))
