"""What `check` and `run` make of llama-server commands, on invented machines."""

import re

import pytest

from tests.support.cli import checked, codes, mended
from tests.support.machines import write_files, write_machine

SERVER = "llama-server -m model.gguf"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """Each has two nodes of four cores. Core n has CPUs n and n + 8."""
    limits = {"host": {}, "quota": {"quota": 2.5}, "cpuset": {"cpuset": "0-2"}, "hybrid": {}}
    roots = {
        name: write_machine(tmp_path_factory.mktemp(name), nodes=2, cores=4, smt=2, **each)
        for name, each in limits.items()
    }
    kinds = {"sys/devices/cpu_core/cpus": "0-1,8-9", "sys/devices/cpu_atom/cpus": "2-7,10-15"}
    write_files(roots["hybrid"], kinds)
    return roots


@pytest.mark.parametrize(
    ("machine", "options", "given", "result", "cpus"),
    [
        ("host", "", "", "", range(8)),
        ("host", "--workers 2", "", "--threads 4", range(4)),
        ("host", "--node 1", "", "--threads 4", range(4, 8)),
        ("host", "--smt", "", "--threads 16", range(16)),
        ("host", "", "-t 2", "-t 2", range(2)),
        ("host", "", "-t 2 --threads_batch 3", "-t 2 --threads_batch 3", range(3)),
        ("host", "", "-t 16", "-t 16", range(16)),
        ("host", "", "-t 64 -tb -1", "-t 8 -tb 8", range(8)),
        ("host", "--cores 1", "-t 2", "-t 1", range(1)),
        ("host", "", "-Cr 2-3 -C 0x10", "-Cr 2-3 -C 0x10 --threads 3", range(2, 5)),
        ("cpuset", "", "", "--threads 3", range(3)),
        ("quota", "", "", "--threads 2", range(16)),
        ("quota", "", "-t 1 -tbd 8", "-t 1 -tbd 2", range(16)),
        ("hybrid", "", "", "", range(8)),
        ("hybrid", "", "-Cr 0-3", "-Cr 0-3 --threads 2", range(4)),
    ],
)
def test_threads_and_claim(machines, machine, options, given, result, cpus):
    made = mended(machines[machine], f"{SERVER} {given}", *options.split())
    assert made["command"] == f"{SERVER} {result}".split()
    assert made["claim"]["cpus"] == list(cpus)
    assert codes(made, "warning", "error") == []


def test_the_variable_is_read_and_lowered_in_place(machines):
    made = mended(machines["quota"], f"nice env LLAMA_ARG_THREADS=8 {SERVER}")
    assert made["command"] == f"nice env LLAMA_ARG_THREADS=2 {SERVER}".split()
    assert made["cured"] == ["llama-threads-over-budget"]


def test_a_router_is_sized_by_the_variable_and_its_models_are_listed_as_unchecked(machines):
    router = "llama-server --models-dir models"
    made = mended(machines["quota"], router)
    assert (made["command"], made["env"]["LLAMA_ARG_THREADS"]) == (router.split(), "2")
    assert any("router" in phrase for phrase in checked(machines["quota"], router)["unchecked"])


@pytest.mark.parametrize("flags", ["--help", "-m m --threads=64"])
def test_a_command_that_will_not_serve_is_left_alone(machines, flags):
    made = mended(machines["quota"], f"llama-server {flags}")
    assert (made["command"][1:], made["claim"]) == (flags.split(), None)


@pytest.mark.parametrize(
    ("machine", "variables", "flags", "code"),
    [
        ("quota", "", "", "llama-threads-unsized"),
        ("cpuset", "", "", "llama-threads-unsized"),
        ("quota", "", "-t 0", "llama-threads-over-budget"),
        ("host", "", "-t 4 -tb 17", "llama-threads-over-budget"),
        ("host", "", "-t 4 -C 3", "llama-threads-over-budget"),
        ("cpuset", "LLAMA_ARG_THREADS=4", "", "llama-threads-over-budget"),
        ("host", "OMP_NUM_THREADS=2", "", "llama-omp-ignored"),
        ("cpuset", "", "-t 1 -Cr 2-", "llama-mask-outside-limits"),
        ("host", "", "-t 4 --numa distribute", "llama-numa-leaves-share"),
        ("host", "LLAMA_ARG_NUMA=isolate", "", "llama-numa-leaves-share"),
        ("host", "", "--threads=2", "llama-bad-flag"),
        ("host", "", "-t many", "llama-bad-flag"),
        ("host", "", "-t 4 -Cr 3", "llama-bad-flag"),
    ],
)
def test_following_a_fix_leaves_a_clean_launch(machines, machine, variables, flags, code):
    start, root = f"env {variables} {SERVER}", machines[machine]
    (finding,) = checked(root, f"{start} {flags}")["findings"]
    assert finding["code"] == code
    if removed := re.match(r"Remove (\S+)\.", finding["fix"]):
        flags = re.sub(rf"{removed[1]} \S+", "", flags)
    else:  # the last occurrence of a flag wins, but a bad one must go
        if code == "llama-bad-flag":
            flags = re.sub(r"-\S+( \S+)?$", "", flags)
        flags += " " + finding["fix"].split("`")[1]
    assert checked(root, f"{start} {flags}")["findings"] == []
    assert codes(mended(root, f"{start} {flags}"), "warning", "error") == []


@pytest.mark.parametrize(("options", "numa"), [([], "distribute"), (["--node", 1], "isolate")])
def test_a_numa_strategy_that_matches_the_share_is_fine(machines, options, numa):
    assert "llama-numa-leaves-share" not in codes(
        checked(machines["host"], f"{SERVER} --numa {numa}", *options)
    )


def test_all_parts_of_a_model_count_against_the_memory_limit(tmp_path):
    for part in (1, 2):
        with open(tmp_path / f"m-0000{part}-of-00002.gguf", "wb") as file:
            file.truncate(3 << 20)
    small = write_machine(tmp_path / "small", memory_limit=5 << 20)
    command, mount = "llama-server -m /in/m-00001-of-00002.gguf", f"--container-path={tmp_path}=/in"
    (finding,) = checked(small, command, mount)["findings"]
    assert (finding["code"], "6.0 MiB" in finding["fix"]) == ("llama-model-over-memory", True)
    assert (
        codes(checked(write_machine(tmp_path / "big", memory_limit=7 << 20), command, mount)) == []
    )
    for report in checked(small, command), checked(small, f"{command} -ngl 99", mount):
        assert codes(report) == []
        assert "the model's memory" in " ".join(report["unchecked"])
