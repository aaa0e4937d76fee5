"""`servepin run` places Python models that know nothing of servepin. /proc is the witness."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from tritonclient import grpc

from harness.processes import free_ports, process_group, report, thread_masks, wait_for
from harness.triton import install_triton, running_triton
from servepin.hooks import python_hook
from tests.plugin_triton import models
from tests.plugin_triton.host import Host
from tests.plugin_triton.models import X_TO_Y, group, parameter

pytestmark = pytest.mark.slow
RUN = [sys.executable, "-m", "servepin", "run", "--"]
FLAGS = ["--model-control-mode=explicit", "--host-policy=one,cpu-cores=1-1"]
DECOUPLED = "model_transaction_policy { decoupled: true }"
ENSEMBLE = """platform: "ensemble" ensemble_scheduling { step [
  { model_name: "matmul" model_version: -1
    input_map { key: "x" value: "x" } output_map { key: "y" value: "between" } },
  { model_name: "caller" model_version: -1
    input_map { key: "x" value: "between" } output_map { key: "y" value: "y" } }
] }"""
MODELS = {"matmul": 2, "caller": 1, "async_caller": 1, "stream": 1}


@contextlib.contextmanager
def serving(folder, prefix, **env):
    (folder / "models").mkdir()
    env["SERVEPIN_DIR"] = folder / "ledger"
    with running_triton(folder / "models", *FLAGS, env=env, prefix=prefix) as server:
        yield Host(server, folder / "models", folder / "ledger")


@pytest.fixture
def under_run(tmp_path, two_cpus):
    """Shares stay as they were planned, since nothing is lent."""
    with serving(tmp_path, [*two_cpus, *RUN], SERVEPIN_LEND=0) as host:
        yield host


def write(host, name, instances=1):
    config = X_TO_Y + group(instances) + DECOUPLED * (name == "stream")
    models.write_model(host.repository, name, config, script=name)


def add(host, name, instances=1):
    write(host, name, instances)
    assert host.load(name) is None


def stream(host, x):
    """All that the decoupled model sends for one request."""
    results, tensor = queue.Queue(), grpc.InferInput("x", [1], "FP32")
    tensor.set_data_from_numpy(np.array([x], np.float32))
    with grpc.InferenceServerClient(host.server.grpc) as client:
        client.start_stream(lambda result, error: results.put(error or result.as_numpy("y")[0]))
        client.async_stream_infer("stream", [tensor])
        return [results.get(timeout=120) for _ in range(3)]


def all_answers(host):
    for name, instances in MODELS.items():
        write(host, name, instances)
    assert host.add("chain", X_TO_Y + ENSEMBLE, backend=None) is None  # which loads its steps
    assert [host.load("async_caller"), host.load("stream")] == [None, None]
    answers = [host.y(name, 1.5) for name in ("matmul", "caller", "async_caller", "chain")]
    return [*answers, *stream(host, 1.5)]


@contextlib.contextmanager
def kept_busy(call, clients=1):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            call()

    threads = [threading.Thread(target=repeat) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def ticks_by_thread(pid):
    stats = {task.name: (task / "stat").read_text() for task in Path(f"/proc/{pid}/task").iterdir()}
    return {tid: sum(map(int, s.rpartition(")")[2].split()[11:13])) for tid, s in stats.items()}


def busy_threads(pid):
    """How many threads do a fifth or more of the process's next 0.4 s of computing."""
    before = ticks_by_thread(pid)

    def spent():
        ticks = [now - before.get(tid, 0) for tid, now in ticks_by_thread(pid).items()]
        return ticks if sum(ticks) >= 40 else None

    ticks = wait_for(spent, 120, "the instance to compute")
    return sum(each >= sum(ticks) / 5 for each in ticks)


def test_two_instances_get_a_core_and_a_thread_each(under_run):
    add(under_run, "matmul", instances=2)
    stubs = under_run.server.stubs("matmul")
    wait_for(lambda: under_run.masks("matmul") == ["0", "1"])
    notes = under_run.repository.with_name("loaded_on")
    assert sorted((notes / str(pid)).read_text() for pid in stubs) == ["[0]", "[1]"]
    assert {(w["name"], w["pid"]) for w in under_run.workers()} == {("matmul", p) for p in stubs}
    with kept_busy(lambda: under_run.y("matmul", 0), clients=3):
        assert [busy_threads(pid) for pid in stubs] == [1, 1]
    assert under_run.server.metrics_text().count('servepin_threads{model="matmul"') == 2

    under_run.unload("matmul")
    assert under_run.workers() == []


@pytest.mark.extended
def test_a_torch_model_is_placed_and_answers_as_without_servepin(under_run, tmp_path, two_cpus):
    (tmp_path / "stock").mkdir()
    with serving(tmp_path / "stock", two_cpus) as stock:
        add(stock, "torch_layers")
        expected = stock.y("torch_layers", 1.5)
    add(under_run, "torch_layers", instances=2)
    assert under_run.y("torch_layers", 1.5) == pytest.approx(expected, rel=1e-4)
    wait_for(lambda: under_run.masks("torch_layers") == ["0", "1"])
    with kept_busy(lambda: under_run.y("torch_layers", 0), clients=3):
        assert [busy_threads(pid) for pid in under_run.server.stubs("torch_layers")] == [1, 1]


def test_ensembles_bls_and_decoupled_models_answer_as_without_servepin(tmp_path, two_cpus):
    (tmp_path / "stock").mkdir()
    with serving(tmp_path / "stock", two_cpus) as stock:
        expected = all_answers(stock)
        assert stock.workers() == []
        assert stock.masks("matmul") == ["0-1", "0-1"]
    with serving(tmp_path, [*two_cpus, *RUN]) as placed:
        assert all_answers(placed) == expected
        names = [worker["name"] for worker in placed.workers()]
        assert {name: names.count(name) for name in names} == MODELS
        assert "placement-failed" not in placed.server.log()


def test_policies_and_options_hold_and_a_pinned_model_is_placed_once(under_run, files):
    assert under_run.add("policy", X_TO_Y + group(1, "one"), script="matmul") is None
    assert under_run.masks("policy") == ["1"]
    under_run.unload("policy")

    config = X_TO_Y + group(1) + parameter("servepin_cpus", 0)
    assert under_run.add("eager", config, script="eager_session", file=files["onnx"]) is None
    assert under_run.y("eager", 2) == pytest.approx(2 * models.TABLE[3, 0])
    wait_for(lambda: under_run.masks("eager") == ["0"])
    assert [worker["name"] for worker in under_run.workers()] == ["eager"]
    under_run.unload("eager")

    assert under_run.add_reporter("pinned") is None
    assert under_run.ask("pinned")["pools"] == [2]
    assert under_run.server.log().count("servepin: pinned_0 (pid") == 1


@pytest.mark.parametrize(
    "caller", ["caller", pytest.param("async_caller", marks=pytest.mark.extended)]
)
def test_an_instance_that_waits_for_another_model_gives_it_its_core(tmp_path, two_cpus, caller):
    with serving(tmp_path, [*two_cpus, *RUN]) as host:
        add(host, "matmul")
        add(host, caller)
        with kept_busy(lambda: host.y(caller, 0), clients=2):
            wait_for(lambda: planned_cpus(host, "matmul") == [0, 1], 90, "the caller's core")


@pytest.mark.extended
def test_a_decoupled_model_is_busy_until_its_final_response(tmp_path, two_cpus):
    with serving(tmp_path, [*two_cpus, *RUN]) as host:
        add(host, "matmul")
        add(host, "stream")
        (tmp_path / "busy").touch()
        client = threading.Thread(target=stream, args=(host, -1))
        client.start()
        try:
            wait_for(lambda: planned_cpus(host, "stream") == [0, 1], 90, "the idle model's core")
        finally:
            (tmp_path / "busy").unlink()
            client.join()
        with kept_busy(lambda: host.y("matmul", 0), clients=2):
            wait_for(lambda: planned_cpus(host, "matmul") == [0, 1], 90, "the stream's core")


def planned_cpus(host, name):
    return next(worker["cpus"] for worker in host.workers() if worker["name"] == name)


def test_a_variable_for_a_native_backend_is_no_cap_for_a_python_instance(tmp_path, two_cpus):
    models.write_model(tmp_path / "models", "native", X_TO_Y + group(2), backend="pytorch")
    models.write_model(tmp_path / "models", "matmul", X_TO_Y + group(1), script="matmul")
    # The wheel has no PyTorch backend, so only the Python model loads.
    with running_triton(
        tmp_path / "models", "--exit-on-error=false", prefix=[*two_cpus, *RUN]
    ) as server:
        [stub] = server.stubs("matmul")
        assert b"\0OMP_NUM_THREADS=1\0" in b"\0" + Path(f"/proc/{stub}/environ").read_bytes()
        assert thread_masks(stub) == {"0-1"}
        with kept_busy(lambda: Host(server, None, None).y("matmul", 0)):
            assert busy_threads(stub) == 2


def test_a_server_that_a_shell_script_starts_is_placed_too(tmp_path, two_cpus):
    script = tmp_path / "start.sh"
    script.write_text('#!/bin/sh\nexport PYTHONPATH=/elsewhere:$PYTHONPATH\nexec "$@"\n')
    script.chmod(0o755)
    with serving(tmp_path, [*two_cpus, *RUN, script], SERVEPIN_LEND=0) as host:
        add(host, "matmul", instances=2)
        wait_for(lambda: host.masks("matmul") == ["0", "1"])


def test_the_hook_leaves_any_other_isolated_python_alone():
    env = python_hook({})
    show_path = [sys.executable, "-I", "-X", "importtime", "-m", "site"]
    done = subprocess.run(show_path, env=os.environ | env, capture_output=True, text=True)
    assert "site-packages" in done.stdout
    assert env["PYTHONPATH"] not in done.stdout
    assert "servepin" not in done.stderr


@pytest.mark.extended
def test_pytritons_proxy_takes_no_cores(tmp_path, tmp_path_factory):
    app = [
        *RUN,
        install_triton().python,
        Path(__file__).with_name("pytriton_app.py"),
        *free_ports(1),
        tmp_path,
    ]
    env = os.environ | {"PYTRITON_HOME": str(tmp_path_factory.mktemp("h"))}  # short, for a socket
    env["LD_LIBRARY_PATH"] = install_triton().libpython_directory
    with process_group(app, env=env, stdin=subprocess.PIPE) as process:
        wait_for(lambda: (tmp_path / "ready").exists() or process.poll() is not None, 120)
        assert process.poll() is None
        assert report("status")[1]["workers"] == []
        process.communicate(timeout=120)
