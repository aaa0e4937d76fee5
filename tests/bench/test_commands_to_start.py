"""The user's command under each setting, and the flags that are refused before anything starts."""

import shlex
import subprocess
import sys

import pytest

from servepin import ServepinError
from servepin._bench.load.workload import Workload
from servepin._bench.main import bench
from servepin._bench.measurements import Candidate
from servepin._bench.planning import Options
from servepin._bench.servers.commands import ServerCommand

URL = "http://127.0.0.1:8000/"
ONE_THREAD = "OMP_NUM_THREADS=1 ORT_INTRA_OP_NUM_THREADS=1 SERVEPIN_DISABLE=1"


def command(text, url=URL):
    return ServerCommand(shlex.split(text), Workload(url, None, [], "", 30))


@pytest.mark.parametrize(
    ("typed", "setting", "pasted"),
    [
        ("app -w {workers} '{a}'", "stock", "env SERVEPIN_DISABLE=1 app -w 3 '{a}'"),
        ("app -w{workers}", "one-thread", f"env {ONE_THREAD} app -w3"),
        ("env N={workers} app", "servepin", "env N=3 servepin run --workers 3 -- app"),
        ("app", "servepin", "servepin run -- app"),
        ("servepin run --smt -- app", "servepin", "servepin run --smt -- app"),
        ("python -m servepin run app", "stock", "env SERVEPIN_DISABLE=1 app"),
        ("env OMP_NUM_THREADS=8 app", "one-thread", f"env {ONE_THREAD} app"),
        ("nice env -i app", "stock", "env SERVEPIN_DISABLE=1 nice env -i SERVEPIN_DISABLE=1 app"),
    ],
)
def test_the_command_to_paste(typed, setting, pasted, tmp_path):
    prepared = command(typed).prepare(Candidate(setting, 3), tmp_path, to_keep=True)
    assert shlex.join(prepared.to_paste()) == pasted


@pytest.mark.parametrize(
    ("typed", "count"),
    [("app -w 4", 4), ("app --workers=12 x", 12), ("app -w2", 2), ("app -w x 4", None)],
)
def test_the_commands_own_count(typed, count):
    assert command(typed).own_count == count


def test_the_port_must_stand_in_both_places():
    with pytest.raises(ServepinError, match="both the command and --url"):
        command("app --port {port}")
    with pytest.raises(ServepinError, match="both the command and --url"):
        command("app", "http://127.0.0.1:{port}/")


def test_what_cannot_work_is_refused_before_a_start(server, tmp_path):
    data = tmp_path / "r.json"
    data.write_text("{}")
    workload, touch = Workload(server.url, data, [], "", 30), ["touch", str(tmp_path / "started")]
    for words, workers, html, cause in [
        (touch, [1, 2], None, "no place for the count"),
        ([], [1, 2], None, "need a command"),
        (touch, [], tmp_path / "gone/page.html", "Cannot write"),
        (touch, [], data, "would destroy"),
    ]:
        with pytest.raises(ServepinError, match=cause):
            bench(workload, words, Options(1, workers), html, as_json=False)
    assert (data.read_text(), (tmp_path / "started").exists()) == ("{}", False)


@pytest.mark.slow
def test_help_needs_no_extra_and_a_run_names_it(tmp_path):
    for name in ("aiohttp", "numpy", "psutil", "scipy", "matplotlib", "jinja2", "yarl"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")

    def run(*flags):  # `-m` puts the current folder first on the path
        words = [sys.executable, "-m", "servepin", "bench", *flags]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    assert "--p99 MS" in run("--help").stdout
    for flags, said in [
        ((), '".[bench]"'),
        (("--seconds", "nan"), "0.5 to"),
        (("--workers", "0"), "1,2,4"),
    ]:
        done = run("--url", URL, *flags)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
