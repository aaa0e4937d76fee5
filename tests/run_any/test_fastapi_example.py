"""The FastAPI example under real gunicorn and uvicorn."""

import contextlib
import http.client
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import free_ports, process_group, report, thread_masks, wait_for
from tests.run_any.support.serving import EXAMPLES

EXAMPLE = EXAMPLES / "fastapi_minilm"
GUNICORN = "gunicorn -w 2 -k uvicorn.workers.UvicornWorker -t 120 -b 127.0.0.1:{port} app:app"
UVICORN = "uvicorn --workers 2 --timeout-worker-healthcheck 8 --port {port} app:app"


def embed(port):
    """The answer, or None while no worker listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as link:
        try:
            link.request("POST", "/embed", '{"text": "hi"}', {"content-type": "application/json"})
            answer = link.getresponse()
        except ConnectionError:
            return None
        assert answer.status == 200
        return json.load(answer)


def two_workers(port):
    """The ids of two workers that answer, once each has a core of its own."""
    pids = set()

    def both_answered():
        with ThreadPoolExecutor(4) as clients:
            for answer in filter(None, clients.map(embed, [port] * 4)):
                assert len(answer["embedding"]) == 384
                pids.add(answer["pid"])
        return len(pids) == 2

    wait_for(both_answered, 120)
    wait_for(lambda: sorted(map(sorted, map(thread_masks, pids))) == [["0"], ["1"]], 30)
    assert {worker["pid"] for worker in report("status")[1]["workers"]} == pids
    return pids


def test_the_example_does_not_know_of_servepin():
    assert "servepin" not in (EXAMPLE / "app.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "server",
    [
        pytest.param(GUNICORN, marks=pytest.mark.extended),
        f"{GUNICORN} --preload",
        pytest.param(UVICORN, marks=pytest.mark.extended),
    ],
    ids=["gunicorn", "preload", "uvicorn"],
)
def test_workers_get_disjoint_cores_also_after_one_is_killed(two_cpus, tmp_path, server):
    (port,) = free_ports(1)
    run = [*two_cpus, sys.executable, "-m", "servepin", "run", "--", sys.executable, "-m"]
    env = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path), "SERVEPIN_LEND": "0"}
    with process_group([*run, *server.format(port=port).split()], cwd=EXAMPLE, env=env) as master:
        victim, survivor = two_workers(port)
        os.kill(victim, signal.SIGKILL)
        assert two_workers(port) & {victim, survivor} == {survivor}
        assert thread_masks(master.pid) == {"0-1"}
        master.terminate()
        assert master.wait(25) == 0
