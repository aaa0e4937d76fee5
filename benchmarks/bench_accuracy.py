"""Whether `servepin bench` measures truly. Run it on a quiet machine: it takes 100 s.

It holds the command against a server whose service time is known, and against wrk. With
--real-servers it times the default run for MiniLM instead, from a wheel outside the checkout.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.serving import as_a_user
from benchmarks.tables import print_table, progress
from harness import timed_server
from harness.processes import free_ports, process_group, report

TOLERANCE = 0.05
LEAST_CLIENT_RATE = 2000
LONGEST_DEFAULT_RUN = 300
_WORKERS, _CLIENTS = 4, 8


def _row(what, measured, target, met):
    return [what, measured, target, "met" if met else "**missed**"]


def _near(what, measured, truth):
    error = measured / truth - 1
    return _row(what, f"{measured:.1f} ({error:+.1%})", f"{truth:.1f} ±5%", abs(error) <= TOLERANCE)


@contextlib.contextmanager
def _serving(*flags):
    port = free_ports(1)[0]
    command = [sys.executable, timed_server.__file__, port, *flags]
    with process_group(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield f"http://127.0.0.1:{port}/predict"


def _bench(*arguments, **options):
    return report("bench", *arguments, **options)[1]


def _wrk(url, clients, seconds):
    command = ["wrk", "--latency", "-t1", f"-c{clients}", f"-d{max(1, round(seconds / 4))}s", url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def known_service_time(ms, seconds):
    with _serving("--ms", ms, "--workers", _WORKERS) as url:
        outcome = _bench("--url", url, "--seconds", seconds, "--clients", _CLIENTS)
        alone, saturated, light, *_ = outcome["results"]
        rate = saturated["requests_per_second"]
        yield _near(f"{ms} ms: one client's requests/s", alone["requests_per_second"], 1000 / ms)
        for measure in ("mean", "p50", "p99"):
            yield _near(f"{ms} ms: one client's {measure}", alone[f"{measure}_ms"], ms)
        yield _near(f"{ms} ms: saturated requests/s", rate, 1000 * _WORKERS / ms)
        yield _near(f"{ms} ms: saturated mean", saturated["mean_ms"], ms * _CLIENTS / _WORKERS)
        # At the lightest load, fewer than one request in 50 finds all four workers busy.
        yield _near(f"{ms} ms: Poisson requests/s", light["requests_per_second"], light["load"])
        yield _near(f"{ms} ms: Poisson mean", light["mean_ms"], ms)
        if not shutil.which("wrk"):
            progress("wrk is not installed, so nothing is compared with it")
            return
        theirs = float(re.search(r"Requests/sec:\s*(\S+)", _wrk(url, _CLIENTS, seconds))[1])
        yield _near(f"{ms} ms: saturated requests/s, against wrk", rate, theirs)
        # This tells the delay that any client sees, from waking idle CPUs, from an error of ours.
        theirs = float(re.search(r"50%\s*(\S+)ms", _wrk(url, 1, seconds))[1])
        yield _near(f"{ms} ms: one client's p50, against wrk", alone["p50_ms"], theirs)


def client_rate(seconds):
    with _serving("--workers", 64) as url:
        outcome = _bench("--url", url, "--seconds", seconds, "--clients", 16)
    saturated, *poisson = outcome["results"][1:]
    fastest = max(each["requests_per_second"] for each in poisson if not each["overloaded"])
    for what, rate in (("saturated", saturated["requests_per_second"]), ("Poisson", fastest)):
        met = rate >= LEAST_CLIENT_RATE
        yield _row(f"one client process, {what}", f"{rate:.0f}/s", f"≥ {LEAST_CLIENT_RATE}", met)


def equal_settings(seconds):
    """With servepin disabled, it and stock are the same server."""
    server = [sys.executable, timed_server.__file__, "{port}", "--ms", 10, "--workers", 2, "--join"]
    flags = ["--url", "http://127.0.0.1:{port}/predict", "--seconds", seconds]
    outcome = _bench(*flags, "--", *server, env={"SERVEPIN_DISABLE": "1"})
    pair = "servepin", "stock"
    ratios = [each for each in outcome["comparisons"] if (each["setting"], each["against"]) == pair]
    differing = sum(each["differs"] for each in ratios)
    chosen = outcome["recommendation"]["setting"]
    what = "SERVEPIN_DISABLE=1:"
    yield _row(f"{what} ratios that differ", f"{differing} of {len(ratios)}", 0, not differing)
    yield _row(f"{what} recommended", chosen, "stock", chosen == "stock")


def default_runs(names, more_flags):
    with tempfile.TemporaryDirectory(prefix="servepin-") as scratch:
        python = as_a_user.install_wheel(Path(scratch))
        for name in names:
            folder = Path(scratch, name)
            folder.mkdir()
            arguments, env = as_a_user.SERVERS[name](folder, python)
            command = [python.with_name("servepin"), "bench", "--json", *more_flags, *arguments]
            env = {**os.environ, "XDG_CACHE_HOME": scratch, **env}
            began = time.monotonic()
            done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True)
            seconds, outcome = time.monotonic() - began, json.loads(done.stdout)
            chosen = outcome["recommendation"]
            progress(f"{name}: {chosen and chosen['reason']}")
            for finding in outcome["findings"]:
                progress(f"{name}: {finding['message']}")
            said = f"{chosen['setting']}, {chosen['workers']} workers" if chosen else "none"
            yield _row(f"{name}: recommendation", said, "any", bool(chosen))
            met = seconds < LONGEST_DEFAULT_RUN
            yield _row(f"{name}: time", f"{seconds:.0f} s", f"< {LONGEST_DEFAULT_RUN} s", met)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.bench_accuracy", description=__doc__)
    parser.add_argument("--seconds", type=float, default=16, help="under load, for each check")
    names = list(as_a_user.SERVERS)
    parser.add_argument("--real-servers", nargs="*", choices=names, help="by default all three")
    parser.add_argument("--html", metavar="FILE", help="keep the page of the last real server")
    parser.add_argument("--bench-seconds", metavar="S", help="shorten the real servers' runs")
    flags = parser.parse_args()
    if flags.real_servers is None:
        rows = [
            *known_service_time(50, flags.seconds),
            *known_service_time(20, flags.seconds),
            *client_rate(flags.seconds / 2),
            *equal_settings(2 * flags.seconds),
        ]
    else:
        more = ["--html", os.path.abspath(flags.html)] if flags.html else []
        more += ["--seconds", flags.bench_seconds] if flags.bench_seconds else []
        rows = list(default_runs(flags.real_servers or names, more))
    print_table("servepin bench", ["what", "measured", "target", ""], rows)


if __name__ == "__main__":
    main()
