"""`servepin run` in front of the real launchers. The started program reports what it got."""

import os
import shutil
import subprocess

import pytest

from harness.processes import report, servepin
from servepin import CpuSet

pytestmark = pytest.mark.slow
SHOW_ITSELF = ["/bin/cat", "/proc/self/status", "/proc/self/environ"]


def started(launchers, *flags, env=None):
    """The mask and the environment of a native program behind `launchers`."""
    for launcher in launchers:
        if not shutil.which(name := launcher.split()[0]):
            pytest.skip(f"needs {name}")
    words = " ".join(launchers).split()
    done = servepin("run", *flags, "--", *words, *SHOW_ITSELF, env=env, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    status, _, environ = done.stdout.partition("nonvoluntary_ctxt_switches")
    pairs = environ[environ.index("\n", 0, environ.index("=")) :].split("\0")
    variables = dict(pair.split("\n")[-1].partition("=")[::2] for pair in pairs)
    return status.split("Cpus_allowed_list:")[1].split()[0], variables


@pytest.mark.usefixtures("two_cpus")
@pytest.mark.parametrize("launcher", ["taskset -c 1", "taskset 2", "numactl --physcpubind 1"])
def test_the_thread_count_follows_the_launcher(launcher):
    mask, variables = started([launcher])
    assert (mask, variables["OMP_NUM_THREADS"]) == ("1", "1")


@pytest.mark.usefixtures("two_cpus")
@pytest.mark.parametrize("launcher", ["taskset -c 0,1", "numactl -C 0,1", "numactl -N 0"])
def test_a_launcher_does_not_widen_the_claim(launcher):
    assert started([launcher, "nice"], "--cpus", 1)[0] == "1"


@pytest.mark.parametrize(
    "launchers",
    [
        ["nice", "env OMP_NUM_THREADS=64 KEPT=1"],
        ["env -i KEPT=1"],
        ["env -u OMP_NUM_THREADS KEPT=1", "nohup"],
        ["setpriv --reset-env", "timeout 60", "env KEPT=1"],
        ["setpriv --reset-env"],
    ],
    ids=" ".join,
)
def test_no_launcher_undoes_our_variables(launchers, ledger):
    variables = started(launchers, "--cores", 1)[1]
    assert (variables["OMP_NUM_THREADS"], variables["SERVEPIN_CORES"]) == ("1", "1")
    assert variables["SERVEPIN_DIR"] == str(ledger)
    assert ("KEPT" in variables) == ("KEPT" in " ".join(launchers))


def test_a_long_chain_starts_the_program_on_its_claim(two_cpus, tmp_path):
    chain = ["tini -s --", "dumb-init -c", "setsid -w", "timeout -k 1 60", "stdbuf -oL"]
    chain += ["ionice -t -c 3", "chrt --other 0", f"flock {tmp_path}/lock", "taskset -c 0-1"]
    chain += ["gosu nobody"] if os.getuid() == 0 else []
    mask, variables = started(chain, "--cores", 1)
    assert (mask, variables["OMP_NUM_THREADS"]) == ("0", "1")


@pytest.mark.parametrize(
    "launcher",
    [
        "taskset -c 1-8000",
        "taskset -c 8000",
        "taskset -c 0 taskset 0x0,00000002",
        "taskset -c 0 numactl -C 0-1",
        "taskset -c 0 numactl -a -C 1",
        "taskset -c 1 numactl -C +0",
        "taskset -c 0,1 numactl -C !0",
        "numactl -N 0,1000",
        "numactl -m 0-1000",
    ],
)
def test_the_launchers_outcome_is_foreseen(two_cpus, launcher):
    if not shutil.which("numactl"):
        pytest.skip("needs numactl")
    command = [*launcher.split(), "grep", "Cpus_allowed_list", "/proc/self/status"]
    real = subprocess.run(command, capture_output=True, text=True)
    status, made = report("run", "--dry-run", "--smt", "--", *command)
    assert bool(status) == bool(real.returncode)
    if not status:
        assert made["claim"]["cpus"] == list(CpuSet.parse(real.stdout.split()[1]))
