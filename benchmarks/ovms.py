"""ovms-gen-config: its settings beside OpenVINO's defaults, its estimates, and its own cost.

No OVMS binary is used. One process compiles both models as the server does, and keeps each of
their `nireq` requests busy. Run it as `python -m benchmarks.ovms`.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.tables import print_table
from harness.cgroups import ChildCgroup, NoCgroups
from harness.ovms.measure import F32_CONFIG, GENERATOR, estimate_and_peak, watched_generator
from harness.ovms.models import PHI2_LOG, write_phi2
from harness.ovms.real_models import PRECISIONS, SOURCES, real_model
from harness.processes import process_group
from servepin_ovms.generate.compile_child import compile_job, sample_inputs
from servepin_ovms.models.runtime import load_openvino

WARM_UP = 0.2
WORKLOADS = {
    "MiniLM, 16 tokens": ("minilm", "(1,1:16)"),
    "MiniLM, 128 tokens": ("minilm", "(1,1:128)"),
    "ResNet-50": ("resnet50", "(1,3,224,224)"),
}
DEFAULTS = "OpenVINO's defaults"
PEERS = {DEFAULTS: None, "divide": [], "divide, again": [], "share": ["--cpu-policy", "share"]}


def serve():
    """The stand-in for the server: a line of jobs, then a line for each measurement."""
    core = load_openvino().Core()
    models = [compile_job(core, job) for job in json.loads(input())]
    for line in sys.stdin:
        busy, seconds = json.loads(line)
        start = time.perf_counter() + WARM_UP
        clients = [(r, sample_inputs(model)) for model, requests in models[:busy] for r in requests]
        with ThreadPoolExecutor(len(clients)) as pool:
            rates = [pool.submit(keep_busy, *client, start, seconds) for client in clients]
        print(sum(rate.result() for rate in rates), flush=True)


def keep_busy(request, inputs, start, seconds):
    """Requests a second in the window. One that crosses an edge counts for its part inside."""
    done, end = 0.0, start + seconds
    while (before := time.perf_counter()) < end:
        request.start_async(inputs)
        request.wait()
        after = time.perf_counter()
        done += max(0, min(after, end) - max(before, start)) / (after - before)
    return done / seconds


def jobs_for(repository, shape, flags, prefix):
    """With no flags at all, the entries of a config that only names its models."""
    configs = [{"name": name, "target_device": "CPU"} for name in "ab"]
    if flags is not None:
        report = subprocess.check_output([*prefix, GENERATOR, repository, "--json", *flags])
        configs = [entry["config"] for entry in json.loads(report)["config"]["model_config_list"]]
    file = f"{repository}/%s/1/model.xml"
    return [{"file": file % each["name"], "config": each | {"shape": shape}} for each in configs]


def compare(repository, shape, peers, loads, prefix, options):
    """For each number of busy models, each peer's rate in every round. Peers alternate."""
    command = [*prefix, sys.executable, "-m", "benchmarks.ovms", "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    rates = {busy: {peer: [] for peer in peers} for busy in loads}

    def measure(server, busy, seconds):
        print(json.dumps([busy, seconds]), file=server.stdin, flush=True)
        return float(server.stdout.readline())

    with contextlib.ExitStack() as stack:
        servers = {peer: stack.enter_context(process_group(command, **pipes)) for peer in peers}
        for peer, server in servers.items():
            print(json.dumps(jobs_for(repository, shape, PEERS[peer], prefix)), file=server.stdin)
            measure(server, 2, WARM_UP)
        for number in range(options.rounds):
            shift = number % len(peers)
            for busy in loads:
                for peer in peers[shift:] + peers[:shift]:
                    rates[busy][peer].append(measure(servers[peer], busy, options.seconds))
    return rates


def speed_rows(name, options):
    model, shape = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as repository:
        for copy in "ab":
            Path(repository, copy).symlink_to(real_model(model, "f16"))
        free = compare(repository, shape, list(PEERS), (2, 1), [], options)
        cases = {"both busy": free[2], "one busy": free[1]}
        try:
            with ChildCgroup(quota=1) as group:
                limited = compare(repository, shape, list(PEERS)[:3], (2,), group.prefix, options)
            cases["both busy, quota of 1 CPU"] = limited[2]
        except NoCgroups as error:
            yield name, "quota of 1 CPU", f"not run: {error}", "", "", ""
    for case, rates in cases.items():
        for peer, each in rates.items():
            median, spread = statistics.median(each), f"{min(each):.1f}-{max(each):.1f}"
            ratio = median / statistics.median(rates[DEFAULTS])
            yield name, case, peer, f"{median:.1f}", spread, f"{ratio:.2f}"


def memory_rows():
    for name in SOURCES:
        for precision in PRECISIONS:
            model = real_model(name, precision)
            estimate, f32_peak = estimate_and_peak(model, "--plugin-config", F32_CONFIG)
            _, default_peak = estimate_and_peak(model)
            f32_cells = f32_peak >> 20, f"{estimate / f32_peak:.2f}"
            default_cells = default_peak >> 20, f"{estimate / default_peak:.2f}"
            yield name, precision, estimate >> 20, *f32_cells, *default_cells


def refusal_rows(rounds):
    with tempfile.TemporaryDirectory() as folder:
        write_phi2(Path(folder))
        log = Path(folder, "ovms.log")
        log.write_text(PHI2_LOG)
        flags = [folder, "--device", "HETERO:GPU,CPU", "--device-limits", log]
        statuses, _, seconds, peaks = zip(*(watched_generator(*flags) for _ in range(rounds)))
    times = f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"
    yield ", ".join(map(str, set(statuses))), *times, f"{max(peaks) / 1e6:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.8, help="the length of one measurement")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    print_table(
        f"Two copies of a model (f16 weights) in one process (median of {options.rounds} rounds)",
        ["model", "load", "settings", "requests/s", "range", "ratio to the defaults"],
        [row for name in WORKLOADS for row in speed_rows(name, options)],
    )
    print_table(
        "Host memory: the estimate and the measured peak",
        [
            "model",
            "weights",
            "estimate, MiB",
            "peak in f32, MiB",
            "ratio",
            "peak by default, MiB",
            "ratio",
        ],
        memory_rows(),
    )
    return print_table(
        "Refusing phi-2 from the server's log",
        ["exit status", "median, s", "slowest, s", "peak, MB"],
        refusal_rows(options.rounds),
    )


if __name__ == "__main__":
    main()
