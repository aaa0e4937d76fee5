"""`servepin bench` from end to end, on a server that needs no model."""

import contextlib
import json
import signal
import subprocess
import sys
from html.parser import HTMLParser
from unittest import mock

import pytest
from click.testing import CliRunner

from harness import timed_server
from harness.processes import process_group, report, servepin, wait_for
from servepin._bench import rounds
from servepin._bench.load import generator
from servepin._cli.bench import bench as bench_command

pytestmark = pytest.mark.slow
FIELDS = {"setting", "workers", "load", "requests_per_second", "mean_ms", "p50_ms", "p99_ms"}
MARKUP = "<script>alert('{{ 7*7 }}')</script>"


def codes(outcome):
    return [finding["code"] for finding in outcome["findings"]]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_settings_and_counts_side_by_side(tmp_path):
    """The server's answer has its thread count in it, so one-thread answers differently."""
    command = [sys.executable, timed_server.__file__, "{port}", "--workers", "{workers}"]
    command += ["--ms", 50, "--join", "--echo", "OMP_NUM_THREADS"]
    status, outcome = report(
        *("bench", "--url", "http://127.0.0.1:{port}/predict", "--workers", "2,1", "--seconds", 9),
        *("--html", tmp_path / "page.html", "--", "env", f"NOTE={MARKUP}", *command),
    )
    assert status == 0
    results = outcome["results"]
    assert all(set(each) >= FIELDS and each["errors"] == 0 and each["memory"] for each in results)
    assert all(each["p99_ms"] >= each["p50_ms"] >= 50 for each in results)
    for load in ("one-client", "saturated", results[-1]["load"]):
        assert {(each["setting"], each["workers"]) for each in results if each["load"] == load} == {
            (setting, count) for setting in ("stock", "one-thread", "servepin") for count in (1, 2)
        }
    assert isinstance(results[-1]["load"], float)
    assert {each["against"] for each in outcome["comparisons"]} == {"stock", "one-thread"}
    assert codes(outcome).count("bench-answers-differ") == 2
    assert "bench-nothing-placed" not in codes(outcome)
    chosen = outcome["recommendation"]
    assert chosen["setting"] != "one-thread"
    assert f"8000 --workers {chosen['workers']} --ms" in " ".join(chosen["command"])

    page = Page(tmp_path / "page.html")
    assert page.tags.count("svg") == 2
    assert "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert chosen["shell"] in page.text


def test_a_daemon_on_a_fixed_port_with_a_count_that_does_not_start(server):
    flags = ["--workers", "{workers}", "--most-workers", 1, "--daemon", "--join"]
    done = servepin(
        *("bench", "--url", server.url, "--workers", "1,2", "--seconds", 1, "--rounds", 1),
        *("--", *server.command(*flags)),
        env={"SERVEPIN_DISABLE": "1"},
    )
    assert done.returncode == 0
    assert done.stdout.count("[bench-start-failed]") == 3
    assert "out of memory" in done.stdout
    assert "SERVEPIN_DISABLE is set" in done.stdout
    assert "servepin gains nothing" in done.stdout
    assert "servepin run" not in done.stdout
    assert " left, round 1 of 1" in done.stderr


def test_a_running_server_is_measured_and_left_alone(running, tmp_path):
    (tmp_path / "r.jsonl").write_text("1\n" * 5 + '"fail"\n')
    flags = ["--url", running.url, "--data", tmp_path / "r.jsonl", "--seconds", 1]
    status, outcome = report("bench", *flags)
    assert (status, outcome["recommendation"], outcome["comparisons"]) == (0, None, [])
    assert sum(each["errors"] for each in outcome["results"]) > 0
    assert all(each["p50_ms"] >= 20 for each in outcome["results"] if each["requests"])
    assert "bench-requests-failed" in codes(outcome)
    assert running.process.poll() is None


def test_a_server_that_fails_now_and_then_is_measured_and_not_recommended(server):
    flags = ["--url", server.url, "--seconds", 1, "--rounds", 1]
    status, outcome = report("bench", *flags, *server.command("--ms", 5, "--fail-every", 2))
    assert (status, outcome["recommendation"]) == (0, None)
    assert codes(outcome).count("bench-requests-failed") == 3


@pytest.mark.parametrize(
    ("path", "body", "flags", "expected"),
    [
        ("predict", "1", ["--most-workers", 0], ["exited with status 1", "  out of memory"]),
        ("typo", "1", [], ["HTTP 404", "path of --url", "  listening"]),
        ("predict", '1\n"reject"', [], ["rejects line 2 of", "HTTP 422", r"body <b>\x1b[31m"]),
    ],
    ids=["does not start", "wrong path", "rejected body"],
)
def test_a_fault_is_named_with_the_end_of_the_log(server, tmp_path, path, body, flags, expected):
    (tmp_path / "r.jsonl").write_text(body)
    url = server.url.replace("predict", path)
    done = servepin("bench", "--url", url, "--data", tmp_path / "r.jsonl", *server.command(*flags))
    assert (done.returncode, done.stdout) == (2, "")
    assert [text for text in expected if text not in done.stderr] == []


def test_a_wrong_port_is_named_beside_the_right_one(server):
    url = type(server)().url
    done = servepin("bench", "--url", url, "--", *server.command())
    assert done.returncode == 2
    assert f"listens on port {server.port}, but not at {url}" in done.stderr


def test_a_port_in_use_starts_nothing_and_ends_nothing(running, tmp_path):
    done = servepin("bench", "--url", running.url, "--", "touch", tmp_path / "started")
    assert (done.returncode, "already in use" in done.stderr) == (2, True)
    assert not (tmp_path / "started").exists()
    assert running.process.poll() is None


def start_bench(server, *flags):
    command = [sys.executable, "-m", "servepin", "bench", "--json", "--url", server.url]
    command += ["--seconds", 200, "--rounds", 100, "--", *server.command(*flags)]
    return process_group(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_ctrl_c_prints_what_there_is(server, tmp_path):
    starts = tmp_path / "starts"
    starts.touch()
    with start_bench(server, "--ms", 5, "--daemon", "--starts", starts) as bench:
        # The first start only tries the requests, and the second has its turns before the third.
        wait_for(lambda: starts.read_text().count("\n") >= 3, 120)
        bench.send_signal(signal.SIGINT)
        output, errors = bench.communicate(timeout=60)
    assert (bench.returncode, "Traceback" in errors, bool(output)) == (130, False, True), errors
    outcome = json.loads(output)
    assert "saturated" in [each["load"] for each in outcome["results"]]
    assert "bench-interrupted" in codes(outcome)


@pytest.mark.parametrize("replacement", [None, RuntimeError("Event loop stopped")])
def test_ctrl_c_stops_run_when_its_exception_is_lost(running, replacement):
    closed_loop, calls = generator.closed_loop, []

    def lose_interrupt(*args, **kwargs):
        calls.append(args)
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if replacement:
            raise replacement
        return closed_loop(*args, **kwargs)

    with mock.patch.object(rounds, "generator", mock.Mock(closed_loop=lose_interrupt)):
        result = CliRunner().invoke(
            bench_command, ["--json", "--seconds", "5", "--url", running.url]
        )
    assert (result.exit_code, len(calls)) == (130, 1)
    assert "bench-interrupted" in codes(json.loads(result.stdout))


def test_nothing_outlives_a_killed_bench_even_if_it_ignores_sigterm(server, tmp_path):
    record = tmp_path / "record"
    with start_bench(server, "--daemon", "--ignore-sigterm", "--record", record) as bench:
        wait_for(record.exists, 60)
        bench.kill()
    wait_for(lambda: not server.pids(), 60, "the server to be killed")
