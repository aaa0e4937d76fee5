"""The project's own benchmark: its table of targets, its saved runs, and its choice of peers."""

import subprocess
import sys

import pytest

from benchmarks.serving import report, results
from benchmarks.serving.models import ROOT
from benchmarks.serving.turns import finalists
from servepin._bench.load.generator import TurnResult


def turns(rate, ms=10):
    return [TurnResult(1, rate * swing, [ms * swing / 1000] * 5) for swing in (0.7, 1, 1.3)]


def result(row, server, **by_name):
    return results.Result(row, server, "minilm", 2, 2, ["servepin"], by_name, {}, [])


def test_each_ratio_is_to_the_best_peer_and_held_to_its_own_target(capsys):
    rates = {"servepin": turns(97), "wide": turns(100), "stock": turns(50)}
    latencies = {"servepin": turns(9, 21), "one-thread": turns(9, 20), "wide": turns(9, 5)}
    report.print_targets(
        [
            result("poisson-40", "triton", **latencies),
            result("one-client", "triton", **rates),
            result("one-client", "onnxruntime", **rates),
        ]
    )
    lines = [line.split(" | ")[3:] for line in capsys.readouterr().out.splitlines()[4:7]]
    assert lines == [
        ["rate to wide", "0.97 (0.97 to 0.97)", "≥ 0.98", "**missed** |"],
        ["rate to wide", "0.97 (0.97 to 0.97)", "≥ 0.96", "met |"],
        ["mean to one-thread", "1.05 (1.05 to 1.05)", "≤ 0.90", "**missed** |"],
    ]


def test_saved_runs_of_one_row_are_pooled(tmp_path):
    files = tmp_path / "a.json", tmp_path / "b.json"
    results.save([result("saturated", "eager", servepin=turns(1), wide=turns(2))], files[0])
    results.save([result("saturated", "eager", wide=turns(4), servepin=turns(3), x=[])], files[1])
    (pooled,) = results.load(files)
    assert pooled.turns == {"servepin": turns(1) + turns(3), "wide": turns(2) + turns(4)}


def test_a_favourite_stays_after_bad_first_rounds():
    first = {"wide": turns(50), "passive": turns(100), "pinned": turns(95), "stock": turns(10)}
    assert finalists(first, "rate", ["wide"]) == ["wide", "passive"]
    assert finalists(first, "rate", ["passive", "pinned"]) == ["passive", "pinned"]


@pytest.mark.extended
def test_a_short_run_on_plain_processes_prints_its_rows():
    flags = "--server exported --model minilm --random-weights --peer wide --seconds 0.5"
    flags += " --settle 0.1 --row one-client,bursts,separate-ledgers"
    command = [sys.executable, "-m", "benchmarks", *flags.split()]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert " of 3 targets are missed" in printed
    assert "Warning" not in printed


@pytest.mark.extended
def test_simulation_prints_each_model_and_load():
    command = [sys.executable, "-m", "benchmarks.simulation", "--cores", "16"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert (output.count("| scales well |"), output.count("| scales poorly |")) == (8, 8)
