"""Real TorchServe: the doctor names the cause, and its first fix clears it."""

import contextlib
import functools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.processes import report, wait_for
from harness.torchserve import BIN, TorchServe, pack
from tests.doctor.asking import assert_all_clear, clients, findings, first_way, run_prefix, warnings

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("java"), reason="needs Java")]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    pack(store, "stock", Path(__file__).with_name("handler.py").read_text())
    return store


@contextlib.contextmanager
def serving(store, workers, **options):
    """A server with this many workers for each model name."""
    with TorchServe(store, **options) as server:
        with ThreadPoolExecutor() as pool:
            register = functools.partial(server.register, "stock")
            list(pool.map(lambda name: register(name=name, workers=workers[name]), workers))
        yield server


def asking(server, names):
    return clients(*(functools.partial(server.predict, name) for name in names))


def crowding(server):
    return wait_for(lambda: warnings(server.pid).get("too-many-threads"), 60)


def test_stock_torchserve_with_two_busy_workers(store, two_cpus):
    with serving(store, {"a": 2}, prefix=two_cpus) as server, asking(server, "aaaa"):
        finding = crowding(server)
    assert "4 busy threads" in finding["message"]
    run = run_prefix(first_way(finding))
    assert run
    with serving(store, {"a": 2}, prefix=[*two_cpus, *run]) as server:
        for names in ("a", "aa", "aaaa"):  # with one client, a worker borrows
            with asking(server, names):
                assert_all_clear(server.pid)
        with asking(server, "aaaa"):  # the busy front end is under `run` too, and is no worker
            assert report("status")[1]["unjoined"] == []
            assert "never-joined" not in findings(server.pid)


@pytest.mark.extended
def test_the_stock_launcher_with_two_models(store, two_cpus):
    env, workers = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}, {"a": 1, "b": 1}
    launcher = {"cpu_launcher_enable": "true"}
    with serving(store, workers, env=env, properties=launcher) as server, asking(server, "aabb"):
        finding = crowding(server)
    assert "launcher gives each model the same cores" in finding["message"]
    assert finding["fix"].startswith("Remove cpu_launcher_enable")
    prefix = [*two_cpus, *run_prefix(first_way(finding))]
    with serving(store, workers, env=env, prefix=prefix) as server, asking(server, "aabb"):
        assert_all_clear(server.pid)
