"""`servepin topology`, `plan` and `snapshot`, as a user types them."""

import json
import re
import sys

import pytest

from servepin._cli import main
from tests.support.machines import write_machine


@pytest.fixture
def servepin(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["servepin", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return run


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_machine(tmp_path_factory.mktemp("small"), nodes=2, cores=2, smt=2, cpuset="1-7")


@pytest.fixture(scope="module", params=[(8, 16, 2, 4), (1, 256, 1, 256), (2, 16, 8, 16)], ids=str)
def large(request, tmp_path_factory):
    shape = dict(zip(("nodes", "cores", "smt", "l3_cores"), request.param))
    return write_machine(tmp_path_factory.mktemp("large"), cpuset="6-255", **shape)


def cells(drawing):
    return "".join(re.findall(r"\[([-.*~A-Za-z ]+)\]", drawing)).replace(" ", "")


def test_topology_as_json(servepin, tmp_path):
    root = write_machine(tmp_path, nodes=2, cores=1, mems="1", quota=1.5, memory_limit=4096)
    status, out, err = servepin("topology", "--root", root, "--json")
    assert (status, err) == (0, "")
    assert json.loads(out) == {
        "online": [0, 1],
        "allowed_cpus": [0, 1],
        "cores": [[0], [1]],
        "packages": [[0], [1]],
        "l3": [[0], [1]],
        "allowed_nodes": [1],
        "nodes": {"0": [0], "1": [1]},
        "quota": 1.5,
        "memory_limit": 4096,
        "kinds": [[0, 1]],
        "gpus": [],
    }


def test_plan_as_json_changes_nothing(servepin, small, ledger):
    status, out, _ = servepin("plan", "--workers", 2, "--smt", "--root", small, "--json")
    assert (status, ledger.exists()) == (0, False)
    assert json.loads(out) == {
        "placements": [
            {"cpus": [1, 4, 5], "nodes": [0], "threads": 3, "pinned": True},
            {"cpus": [2, 3, 6, 7], "nodes": [1], "threads": 4, "pinned": True},
        ],
        "findings": [],
    }


def test_the_picture_marks_owners_and_what_is_allowed(servepin, small):
    assert cells(servepin("topology", "--root", small)[1]) == "-......."
    assert cells(servepin("plan", "--workers", 2, "--root", small)[1]) == "-AA.B.B."
    assert cells(servepin("plan", "--pin", "off", "--root", small)[1]) == "-~~~~~~~"
    assert "-**.*.*." in cells(servepin("plan", "--workers", 8, "--root", small)[1])


@pytest.mark.parametrize("command", [["topology"], ["plan", "--workers", 20, "--smt"]])
def test_256_cpus_fit_80_columns_without_colour(servepin, large, command):
    status, out, _ = servepin(*command, "--root", large)
    assert (status, "\x1b" in out) == (0, False)
    assert max(map(len, out.splitlines())) <= 80
    assert (len(cells(out)), cells(out).count("-")) == (256, 6)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--workers", 9], 0),
        (["--workers", 9, "--strict"], 1),
        (["--strict"], 0),
        (["--cpus", 0], 1),
    ],
)
def test_plan_fails_on_an_error_and_under_strict_on_a_warning(servepin, small, flags, status):
    assert servepin("plan", *flags, "--root", small, "--json")[0] == status


def test_a_flag_beats_the_environment(servepin, small, monkeypatch):
    monkeypatch.setenv("SERVEPIN_WORKERS", "3")
    monkeypatch.setenv("SERVEPIN_SMT", "on")
    out = servepin("plan", "--no-smt", "--root", small, "--json")[1]
    assert sorted(each["threads"] for each in json.loads(out)["placements"]) == [1, 1, 2]


def test_the_shells_thread_count_caps_only_a_live_plan(servepin, small, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    plans = [json.loads(servepin("plan", "--json", *root)[1]) for root in ([], ["--root", small])]
    assert [each["placements"][0]["threads"] for each in plans] == [1, 4]


def test_a_snapshot_reads_as_the_live_machine(servepin, tmp_path):
    path = tmp_path / "this [host].tar.gz"
    status, out, _ = servepin("snapshot", path, "--json")
    assert (status, json.loads(out)["path"]) == (0, str(path))
    for command in (["topology"], ["topology", "--json"], ["plan", "--workers", 2, "--json"]):
        assert servepin(*command, "--root", path) == servepin(*command)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plan --workers 0", "from 1 to 4096"),
        ("plan --workers 99999999999", "from 1 to 4096"),
        ("plan --workers two", "'two'"),
        ("plan --cpus 0-99999999999", "up to 8191"),
        ("plan --gpu ²", "PCI address"),
        ("topology --root absent", "No such file"),
        ("topology --root .", "lists no CPUs"),
        ("topology --root notes.txt", "neither a folder nor a .tar.gz"),
        ("snapshot absent/host.tar.gz", "Cannot write"),
        ("snapshot .", "Cannot write"),
    ],
)
def test_bad_input_names_cause_and_fix(servepin, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("lscpu")
    status, out, err = servepin(*arguments.split(), "--json")
    assert (status, out) == (2, "")
    assert cause in err
    assert "fix: " in err
