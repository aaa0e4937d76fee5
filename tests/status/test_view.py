import io
import os
import pty
import signal
import sys

import pytest
from rich.console import Console

from harness.processes import process_group
from servepin._cli.status_view import render
from tests.status.invented import readings
from tests.status.workers import started

SMALL = {"workers": 2, "cores": 2}
LARGE = {"workers": 32, "nodes": 2, "cores": 64, "smt": 2, "l3_cores": 8}


def lines_of(folder, shape, width, height):
    console = Console(file=io.StringIO(), width=width)
    console.print(render(*readings(folder, **shape), width, height))
    return console.file.getvalue().splitlines()


@pytest.mark.parametrize(("width", "height"), [(80, 24), (80, 50), (200, 24), (200, 50)])
@pytest.mark.parametrize(("shape", "cpus"), [(SMALL, 2), (LARGE, 256)], ids=["2", "256"])
def test_every_cpu_and_the_trouble_fit_the_screen(tmp_path, shape, cpus, width, height):
    lines = lines_of(tmp_path, shape, width, height)
    assert len(lines) <= height
    rows = [n for n, line in enumerate(lines) if line.startswith("  ") and line.endswith("]")]
    below = "".join(lines[row + 1] for row in rows).replace(" ", "")
    assert len(below) == cpus
    assert set(below) - {"7"} == {"A", "!"}
    assert any(f"model-{shape['workers'] - 1} " in line and "drift" in line for line in lines)


def test_without_a_height_every_worker_is_listed(tmp_path):
    text = "\n".join(lines_of(tmp_path, LARGE, 80, None))
    assert all(f"model-{number} " in text for number in range(32))
    assert "borrows 64-67" in text


def read_until(terminal, wanted):
    text = b""
    while wanted not in text:
        text += os.read(terminal, 65536)


@pytest.mark.slow
def test_watch_follows_the_workers_and_gives_the_terminal_back():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "servepin", "status", "--watch", "--interval", "0.2"]
    env = {**os.environ, "TERM": "xterm"}
    with open(ours), open(theirs), process_group(command, stdout=theirs, env=env) as watch:
        read_until(ours, b"No live workers")
        with started("idle_worker", "newcomer"):
            read_until(ours, b"newcomer")
        watch.send_signal(signal.SIGINT)
        read_until(ours, b"\x1b[?1049l")
        assert watch.wait() == 0
