"""A seeded series of faults, thrown at workers that serve a real model under load.

Every answer is compared with that of a process under SERVEPIN_DISABLE=1. Since workers mostly
sleep, several lanes run side by side, each a process with a ledger and workers of its own.
"""

import json
import os
import random
import subprocess
import sys
import tempfile

from harness.faults.fleet import Broken, Fleet
from harness.faults.kinds import KINDS
from harness.faults.ledgers import private_mounts
from harness.faults.program_kinds import can_limit_memory, stock_peak, tight_memory
from harness.faults.workers import ROOT, two_cores

_EXPECTED_WARNINGS = ("[ledger-", "[cores-shared]")


def possible_kinds():
    """The names of the kinds of fault that this user can cause on this machine."""
    return [kind.__name__ for kind in KINDS if kind is not tight_memory or can_limit_memory()]


def run(faults, lanes, seed, kinds=None):
    """A row for each fault: `kind`, `recovery`, `requests`, `slowest`, and `error` or None."""
    from harness.onnx_chain import write_model  # the lanes, which fork, have no use for onnx

    kinds = kinds or possible_kinds()
    names = [kinds[number % len(kinds)] for number in range(faults)]
    random.Random(seed).shuffle(names)
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(mount := f"{folder}/mount")
        models = (
            write_model(f"{folder}/small.onnx", layers=2, side=128),
            write_model(f"{folder}/large.onnx", layers=4, side=1024),
        )
        env = {**os.environ, "SERVEPIN_DIR": f"{mount}/ledger"}
        env |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        # glibc's own threshold moves, and a load's peak with it by a layer, with servepin or not.
        env["MALLOC_MMAP_THRESHOLD_"] = str(1 << 20)
        command = [*private_mounts(mount), *two_cores(), sys.executable, "-m", __spec__.name]
        processes = [
            subprocess.Popen(
                [*command, f"{seed}/{lane}", *models, *names[lane::lanes]],
                env={**env, "SERVEPIN_CACHE_DIR": f"{folder}/cache-{lane}"},
                stdout=subprocess.PIPE,
                cwd=ROOT,
            )
            for lane in range(lanes)
        ]
        outputs = [process.communicate()[0] for process in processes]
    return [row for output in outputs for row in json.loads(output)]


def _check_warnings(fleet):
    for member in fleet.members:
        expected = (*_EXPECTED_WARNINGS, *fleet.excused.get(member, ()))
        for finding in fleet.ask(member, "findings"):
            # No worker here chooses a mask, so none may be taken for a limit.
            is_wrong = finding.severity != "note" or finding.code == "mask-adopted"
            if is_wrong and not any(words in str(finding) for words in expected):
                raise Broken(str(finding))


def _inflict(fleet, fault):
    error = None
    try:
        fleet.recover()
        fleet.requests, fleet.slowest, fleet.recoveries = 0, 0.0, []
        fleet.serve_for(fleet.random.uniform(0, 0.5))  # anywhere between two of a worker's checks
        fault(fleet)
        _check_warnings(fleet)
    except Broken as broken:
        error = str(broken)
    return {
        "kind": fault.__name__,
        "recovery": max(fleet.recoveries, default=0),
        "requests": fleet.requests,
        "slowest": fleet.slowest,
        "error": error,
    }


def _run_lane(seed, model, large_model, *names):
    """Workers live on from fault to fault, so that damage can add up. An error ends the lane."""
    faults, rows = {fault.__name__: fault for fault in KINDS}, []
    with Fleet(random.Random(seed), model, large_model) as fleet:
        if tight_memory.__name__ in names:  # now, while no answer is kept waiting by it
            stock_peak(fleet)
            fleet.stock_answers(large_model)
        for _ in range(3):
            fleet.add()
        for name in names:
            rows.append(_inflict(fleet, faults[name]))
            if rows[-1]["error"]:
                break
    return rows


if __name__ == "__main__":
    print(json.dumps(_run_lane(*sys.argv[1:])))
