"""What a worker costs, in under a minute. It needs two cores, torch and a quiet machine."""

import argparse
import compileall
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import servepin
from benchmarks import IN_MEMORY
from benchmarks.tables import percentile, print_table, progress
from harness.processes import process_group, wait_for
from harness.released import NoHistory, unpack_release
from servepin._runtimes.hook import python_hook

ROOT = Path(__file__).resolve().parents[2]
# Products of the first size leave servepin's code in the caches, and those of the second do not.
WARM, COLD = 128, 512
LOAN_KINDS = {
    "checkpoints": "with checkpoints",
    "helpers": "whole request, helpers known",
    "whole": "whole request, every thread moved",
}


class Remote:
    """A process that runs program.py."""

    def __init__(self, stack, cpus, env):
        command = [sys.executable, "-m", "benchmarks.worker.program"]
        self._process = stack.enter_context(
            process_group(
                command,
                env={**os.environ, **env},
                cwd=ROOT,
                preexec_fn=lambda: os.sched_setaffinity(0, cpus),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )

    def send(self, *message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def receive(self):
        return json.loads(self._process.stdout.readline() or sys.exit("A worker has died."))

    def __call__(self, *message):
        self.send(*message)
        return self.receive()

    def torch(self, *message):
        return self("with_torch", *message)


def new_ledger(stack):
    return {"SERVEPIN_DIR": stack.enter_context(tempfile.TemporaryDirectory(dir=IN_MEMORY))}


def cores_of_one_node():
    """One hardware thread of each core that this process may use, on the node with the most."""
    topology, limits = servepin.read_machine()[:2]
    parts = [topology.cpus_of([node]) & limits.cpus for node in topology.nodes] or [limits.cpus]
    cpus = max(parts, key=len)
    return [(core.cpus & cpus).first for core in topology.cores_in(cpus)]


def micro(seconds):
    return None if seconds is None else round(seconds * 1e6, 2 if abs(seconds) < 1e-5 else None)


def start_workers(stack, cpus, count):
    """A worker with torch, its neighbours, and its widths once they all lend."""
    env = {**new_ledger(stack), "GOMP_SPINCOUNT": "50000"}
    ours, *others = (Remote(stack, cpus, env) for _ in range(count))
    ours.send("with_torch", "version")
    for other in others:
        other.send("join", True)
    for each in (ours, *others):
        each.receive()
    ours("join", True)
    wanted = [len(cpus) // count, len(cpus)]

    def settled():
        found = [each("widths") for each in (*others, ours)][-1]
        return [found[0], found[-1]] == wanted and found

    return ours, others, wait_for(settled, 20, f"a share and a widest loan of {wanted}")


def loan_rows(ours, others, widths):
    own = widths[0]
    for kind, title in LOAN_KINDS.items():
        narrow = [ours.torch("loan", kind, own, size, 0.15) for size in (WARM, COLD)]
        for width in widths[1:]:
            wide = [ours.torch("loan", kind, width, size, 0.15) for size in (WARM, COLD)]
            costs = [micro(w and w[0] - n[0]) for w, n in zip(wide, narrow)]
            delay = micro(wide[0] and wide[0][1] - narrow[0][1]) if kind != "helpers" else ""
            yield title, len(others) + 1, f"{own} to {width}", *costs, delay


def request_rows(ours, others, widths):
    own, widest, where = widths[0], widths[-1], f"{len(others) + 1} workers, {widths[-1]} cores"
    ours.torch("loan", "checkpoints", own, WARM, 0)
    yield "an empty request", where, micro(median(ours("time_entries", 5000, 0))), "µs", ""
    outside = ours.torch("loan", "whole", own, COLD, 0.3)[0]
    yield "a narrow request, outside its operators", where, micro(outside), "µs", ""
    look = ours.torch("look_during_loan", widest)
    yield "a look at the lenders during a loan", where, micro(look), "µs", ""
    ours.send("with_torch", "serve", widest, 2.0)
    waits = others[0]("time_entries", 40, 0.045)[10:]
    ours.receive()
    for name, share in (("median", 0.5), ("90th percentile", 0.9)):
        wait = micro(percentile(waits, share))
        yield f"an owner's start beside a borrowing MiniLM, {name}", where, wait, "µs", ""


def checkpoint_rows(ours, others, widths):
    where = "the neighbour is busy"
    others[0]("begin_request")
    cost = micro(ours.torch("eager_checkpoint"))
    yield "an eager checkpoint that changes nothing", where, cost, "µs", "under 2"
    for name, is_exported in (("eager", False), ("exported", True)):
        pairs = ours.torch("checkpoints_in_request", is_exported, widths[-1], 4.0)
        percents = sorted(round(100 * (first / second - 1), 2) for first, second in pairs)
        margin = 0.98 / math.sqrt(len(percents))  # of the median's rank, at 95%
        low, middle, high = (percentile(percents, 0.5 + side * margin) for side in (-1, 0, 1))
        request = f"{where}; {median(second for _, second in pairs) * 1e3:.1f} ms a request"
        unit = f"% ({low} to {high})"
        yield f"all checkpoints of MiniLM, {name}", request, middle, unit, "under 1"
    others[0]("end_request")


def team_rows(stack, cpus):
    process = Remote(stack, cpus, {"GOMP_SPINCOUNT": "50000"})
    for narrow, wide in ((1, 2), (2, 4), (4, 8), (4, 16), (8, 16), (16, 64)):
        if wide <= max(len(cpus), 4):
            grown, stays, shrunk, stays_narrow = process.torch("team_resizing", narrow, wide)
            sizes = f"{narrow} and {wide}" + " (more than the cores)" * (wide > len(cpus))
            yield sizes, micro(grown - stays), micro(shrunk - stays_narrow), micro(stays)


def start_idle_pairs(stack, cpus):
    """By version, a worker that idles beside another, and what its join cost."""
    versions, idle = {"this version": {}}, {}
    try:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        versions["the first release"] = {"PYTHONPATH": unpack_release(folder)}
        compileall.compile_dir(folder / "core", quiet=1)
    except (NoHistory, FileNotFoundError):
        progress("no git history, so the first release is not measured")
    for version, env in versions.items():
        env = {**env, **new_ledger(stack)}
        pair = [Remote(stack, cpus, env) for _ in range(2)]
        idle[version] = pair[1], [each("join", False) for each in pair][1]
    return idle


def idle_rows(idle, before):
    for version, (worker, (join_seconds, join_bytes)) in idle.items():
        seconds, cpu, grown = (new - old for new, old in zip(worker("usage"), before[version]))
        where = f"{version}, over {seconds:.0f} s"
        yield "an idle worker's CPU", where, round(100 * cpu / seconds, 3), "% of a core", ""
        yield "an idle worker's growth", where, grown // 1024, "KiB", "none"
        yield "importing servepin and joining", version, round(join_seconds * 1e3), "ms", ""
        yield "the memory that they take", version, round(join_bytes / 1e6, 1), "MB", ""


def hook_row():
    def start(env):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], env=env, check=True)
        return time.perf_counter() - started

    hooked = {**os.environ, **python_hook(os.environ)}
    added = round(median(start(hooked) - start(os.environ) for _ in range(21)) * 1e3, 2)
    return "the hook's addition to a start of Python", "no runtime", added, "ms", "under 10"


def measure(cpus):
    """The tables, as a title, a header and rows each."""
    costs, loans = [hook_row()], []
    layouts = [(2, 2)]  # cores and workers
    if len(cpus) >= 4:
        cores = 1 << min(len(cpus), 64).bit_length() - 1
        layouts += [(cores, min(cores, 16)), (cores, max(2, cores // 4))]
    with contextlib.ExitStack() as whole_run:
        idle = start_idle_pairs(whole_run, cpus[-2:])
        with contextlib.ExitStack() as stack:
            teams = list(team_rows(stack, cpus))
        before = {version: worker("usage") for version, (worker, _) in idle.items()}
        for cores, count in dict.fromkeys(layouts):
            progress(f"{count} workers on {cores} cores")
            with contextlib.ExitStack() as stack:
                workers = start_workers(stack, cpus[:cores], count)
                loans += loan_rows(*workers)
                costs += request_rows(*workers)
                if cores == 2:
                    costs += checkpoint_rows(*workers)
        costs += idle_rows(idle, before)
    loan_columns = ["loan", "workers", "threads", "warm caches", "cold caches", "first operator"]
    return [
        ("A worker's costs", ["what", "where", "measured", "unit", "target"], costs),
        ("What a loan adds to a request, in µs (target: under 100)", loan_columns, loans),
        (
            "Changing the size of a libgomp team, in µs",
            ["threads", "growing", "shrinking", "waking the wider team"],
            teams,
        ),
    ]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.worker", description=__doc__)
    parser.add_argument("--save", metavar="FILE.json", type=Path, help="keep the figures too")
    flags, cpus = parser.parse_args(), cores_of_one_node()
    if len(cpus) < 2:
        sys.exit("This needs two cores on one node.")
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY"):
        os.environ.pop(name, None)
    compileall.compile_dir(Path(servepin.__file__).parent, quiet=1)  # as pip does
    tables = measure(cpus)
    for table in tables:
        print_table(*table)
    print('"First operator" is its delay, for waking or starting helper threads.')
    print('"None" means that the worker did not get that width.')
    if flags.save:
        figures = {title: [dict(zip(head, row)) for row in rows] for title, head, rows in tables}
        flags.save.write_text(json.dumps(figures, indent=1, ensure_ascii=False), "utf-8")


if __name__ == "__main__":
    main()
