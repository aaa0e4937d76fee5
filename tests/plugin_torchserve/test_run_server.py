"""Unchanged archives in real TorchServe under `servepin run`. The proof is read from /proc."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import servepin as installed
from harness.processes import report, thread_masks, wait_for
from harness.torchserve import TorchServe
from servepin_torchserve.worker.allocator import find_library
from tests.plugin_torchserve import archives
from tests.plugin_torchserve.launches import listed_models

pytestmark = pytest.mark.slow
RUN = [sys.executable, "-m", "servepin", "run", "--"]
LAUNCHER = {"cpu_launcher_enable": "true"}
# BaseHandler's own `preprocess` needs plain numbers, which this envelope gives it.
ENVELOPE = {"service_envelope": "json"}


@pytest.fixture(scope="module")
def models(store):
    """Adds `eager`, which the stock handler `base_handler` serves."""
    archives.add(store, "eager", "base_handler", modelFile="network.py")
    return store


@pytest.fixture(scope="module")
def stock(models, two_cpus):
    """What TorchServe answers without servepin, and what `check` expects of that server."""
    names = ("plain", "function", "eager")
    options = {"models": [f"{name}.mar" for name in names], "prefix": two_cpus}
    with TorchServe(
        models, properties={**ENVELOPE, "default_workers_per_model": 1}, **options
    ) as server:
        answers = {name: server.workers(name, 1) and ask(server, name) for name in names}
        checked = report("check", "--", *server.command, cwd=server.folder, env=server.env)[1]
    return answers, listed_models(checked["checked"])


@pytest.fixture(scope="module")
def running(models, two_cpus, tmp_path_factory):
    env = {"SERVEPIN_DIR": str(tmp_path_factory.mktemp("ledger")), "SERVEPIN_LEND": "0"}
    options = {
        "models": ["first=plain.mar"],
        "properties": {**ENVELOPE, "default_workers_per_model": 2},
    }
    with TorchServe(models, env=env, prefix=[*two_cpus, *RUN], **options) as server:
        pids = server.workers("first", 2)
        server.at_start = (
            pids,
            [ask(server, "first") for _ in range(4)],
            list(map(thread_masks, pids)),
        )
        server.unregister("first")
        yield server


@pytest.fixture
def server(running):
    yield running
    for model in running.manage("GET", "models")["models"]:
        running.unregister(model["modelName"])


def ask(server, name, body="x"):
    instance = [1.0] * 512 if name == "eager" else {"body": body}
    data = json.dumps({"instances": [instance]}).encode()
    answer = server.call(server.port, "POST", f"predictions/{name}", data, "application/json")
    return json.loads(answer)["predictions"][0]


def cpu_ticks(pid):
    stats = {task.name: task / "stat" for task in Path(f"/proc/{pid}/task").iterdir()}
    user_time = 11  # counted from the field after the thread's name
    return {
        tid: int(s.read_text().rpartition(")")[2].split()[user_time]) for tid, s in stats.items()
    }


def busy_threads(server, name, pids):
    """For each worker, how many of its threads do a real part of the work under load."""
    before = {pid: cpu_ticks(pid) for pid in pids}

    def used(pid):
        return [ticks - before[pid].get(tid, 0) for tid, ticks in cpu_ticks(pid).items()]

    with ThreadPoolExecutor(len(pids)) as pool:
        while min(max(used(pid)) for pid in pids) < 20:
            list(pool.map(lambda _: ask(server, name, "work"), pids))
    return [sum(ticks > max(used(pid)) / 4 for ticks in used(pid)) for pid in pids]


def wait_for_masks(pids, *masks):
    wait_for(lambda: sorted(map(sorted, map(thread_masks, pids))) == [[mask] for mask in masks])


def test_check_knows_the_threads_of_stock_workers(stock):
    answers, expected = stock
    assert expected["plain"] == (1, answers["plain"]["torch"]) == (1, 2)
    assert answers["plain"]["module"] is None


def test_workers_that_start_together_each_load_on_their_own_share(running, stock):
    pids, answers, masks = running.at_start
    assert sorted(map(sorted, masks)) == [["0"], ["1"]]
    assert {answer["pid"] for answer in answers} == set(pids)
    for answer in answers:
        at_load = answer["at_load"]
        assert (at_load["name"], len(at_load["mask"]), at_load["torch"]) == ("first", 1, 1)
        assert answer["result"] == stock[0]["plain"]["result"]


def test_a_function_handler_registered_later_follows_its_share(server, stock):
    pids = server.register("function", 2, name="later")
    wait_for_masks(pids, "0", "1")
    assert busy_threads(server, "later", pids) == [1, 1]
    answer = ask(server, "later")
    assert answer["at_load"]["name"] == "later"  # joined before the handler was even imported
    assert answer["result"] == stock[0]["function"]["result"]
    status = report("status", env=server.env)[1]
    assert sorted((w["name"], w["pid"]) for w in status["workers"]) == [
        ("later", p) for p in sorted(pids)
    ]

    pids = server.scale("later", 1)
    wait_for_masks(pids, "0-1")
    wait_for(lambda: ask(server, "later")["torch"] == 2)
    assert busy_threads(server, "later", pids) == [2]


def test_a_stock_handler_answers_as_it_does_without_servepin(server, stock):
    pids = server.register("eager", 2)
    wait_for_masks(pids, "0", "1")
    assert ask(server, "eager") == stock[0]["eager"]


def test_archives_that_bundle_the_released_and_this_servepin_share_the_cores(
    server, store, stock, released
):
    archives.add_packed(store, "released", env={"PYTHONPATH": released})
    pids = server.register("released") + server.register("pinned")
    wait_for_masks(pids, "0", "1")
    for name in ("released", "pinned"):
        answer = ask(server, name)
        assert (answer["result"], answer["name"]) == (stock[0]["plain"]["result"], name)
        assert answer["module"] == installed.__file__  # one copy in the process, and it is run's
    assert len(report("status", env=server.env)[1]["workers"]) == 2
    assert "left as it is" not in server.log()
    assert "Error in sitecustomize" not in server.log()


def test_the_block_of_an_unchanged_archive_applies(server, store):
    if find_library("jemalloc") is None:
        pytest.skip("jemalloc is not installed")
    archives.add(store, "block", config="servepin:\n  cpus: 1\n  allocator: jemalloc\n")
    [pid] = server.register("block")
    assert thread_masks(pid) == {"1"}
    assert "/libjemalloc" in Path(f"/proc/{pid}/maps").read_text()
    assert ask(server, "block")["at_load"]["mask"] == [1]


def test_run_leads_a_launcher_that_fits_to_this_interpreter(store):
    if os.cpu_count() > 4 or len(os.sched_getaffinity(0)) != os.cpu_count():
        pytest.skip("TorchServe's launcher fits only a small machine that is all ours")
    properties = {**LAUNCHER, "default_workers_per_model": 2}
    with TorchServe(store, models=["plain.mar"], properties=properties, prefix=RUN) as server:
        server.workers("plain", 2)
        first, second = map(thread_masks, {server.predict("plain")["pid"] for _ in range(4)})
        assert len(first) == len(second) == 1
        assert first != second
        assert "run_cpu is not available" not in server.log()


def test_run_turns_off_a_launcher_that_would_leave_the_mask_and_corrects_the_config(
    store, two_cpus
):
    config = b"# caf\xe9\nmodel_store: %s\nvmargs=-Dkept=yes" % bytes(store)
    properties = {**LAUNCHER, "cpu_launcher_args": "--use_logical_core"}
    options = {"config": config, "properties": properties, "prefix": [*RUN, "taskset", "-c", "1"]}
    with TorchServe(None, models=["plain.mar"], **options) as server:
        [pid] = server.workers("plain", 1)
        assert thread_masks(pid) == {"1"}
        assert b"SERVEPIN_SMT=on" in Path(f"/proc/{pid}/environ").read_bytes()
        assert b"-Dkept=yes" in Path(f"/proc/{server.pid}/cmdline").read_bytes()
        assert "[torchserve-launcher-off]" in server.log()
        assert "launcherAvailable" not in server.log()


def test_an_async_handler_is_placed_and_shows_its_placement(store, two_cpus):
    archives.add(store, "waits", "plain_async.py", "asyncCommunication: true\n")
    properties = {"metrics_mode": "prometheus", "model_metrics_auto_detect": "true"}
    with TorchServe(store, properties=properties, prefix=[*RUN, "taskset", "-c", "1"]) as server:
        [pid] = server.register("waits")
        answer = server.predict("waits")
        assert (answer["at_load"]["name"], answer["torch"]) == ("waits", 1)
        assert f"model='waits' pid={pid} cpus=1 " in server.log()
        assert b"ServepinThreads{" in server.call(server.metrics_port, "GET", "metrics")
