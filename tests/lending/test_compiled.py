"""Compiled torch code is placed, and never raises or compiles again because of servepin."""

import http.client
import importlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.processes import free_ports, process_group, report, settle, thread_masks, wait_for
from servepin.hooks import python_hook
from tests.support.steps import Kept, codes, leave, ready, skip, widths

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent


def ask(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=200)
    try:
        connection.request("GET", "/")
        response = connection.getresponse()
        assert response.status == 200
        return json.load(response)
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("flags", "backend"),
    [(["--preload"], "eager"), pytest.param([], "inductor", marks=pytest.mark.extended)],
)
def test_gunicorn_serves_while_neighbours_join_lend_and_leave(
    two_cpus, python, tmp_path, flags, backend
):
    (port,), pids = free_ports(1), set()

    def serve_some():
        with ThreadPoolExecutor(4) as clients:
            answers = [*clients.map(ask, [port] * 12), *(ask(port) for _ in range(12))]
        assert {(answer["right"], answer["threads"]) for answer in answers} == {(True, 1)}
        pids.update(answer["pid"] for answer in answers)
        return len(pids) == 2

    server = ["gunicorn", "-w", "2", "-t", "200", "-b", f"127.0.0.1:{port}", *flags]
    command = [*two_cpus, sys.executable, "-m", "servepin", "run", "--", sys.executable, "-m"]
    env = {**os.environ, "BACKEND": backend, "XDG_RUNTIME_DIR": str(tmp_path)}
    with process_group([*command, *server, "compiled_app:app"], cwd=HERE, env=env):
        wait_for(lambda: ask(port), 200)
        wait_for(serve_some, 200)
        wait_for(lambda: sorted(map(sorted, map(thread_masks, pids))) == [["0"], ["1"]])
        neighbour = python().join()
        neighbour(ready)
        serve_some()
        wait_for(lambda: 2 in neighbour(widths), 30, "a loan to the neighbour")
        neighbour.send(widths, 20)
        serve_some()
        neighbour.receive()
        neighbour(leave)
        serve_some()
        assert {worker["pid"] for worker in report("status")[1]["workers"]} == pids


def serve_compiled():
    """Whether the answers are right, and torch's width. The first call compiles."""
    import torch

    app = importlib.import_module("tests.lending.compiled_app")
    with Kept.worker.request():
        return app.all_answer_as_eager(), torch.get_num_threads()


@pytest.mark.parametrize("first", ["join", "import", "compile"])
def test_a_compiled_model_keeps_its_width_and_says_so(python, first):
    remote = python()
    modules = {"import": "torch._dynamo", "compile": "tests.lending.compiled_app", "join": "os"}
    remote(lambda: importlib.import_module(modules[first]) and None)
    assert remote.join()(serve_compiled) == (True, 2)
    other = python().join()
    settle((remote, "0"))
    assert remote(serve_compiled) == (True, 2)
    wait_for(lambda: remote(codes) == ["compiled-width-fixed", "compiled-too-wide"])
    other(leave)
    assert remote(serve_compiled) == (True, 2)


def test_a_new_plan_in_the_middle_of_a_compilation_does_not_reach_it(python, tmp_path):
    def compile_slowly():
        import torch

        def backend(graph, _):
            Path(fifo).read_text()
            skip(0)
            return graph

        # This way in is one that servepin does not wrap.
        model = torch._dynamo.optimize(backend)(lambda values: layer(values) + 1)
        layer = torch.nn.Linear(8, 8)
        return tuple(model(torch.ones(2, 8)).shape)

    os.mkfifo(fifo := str(tmp_path / "fifo"), 0o666)
    remote = python().join()
    remote.send(compile_slowly)
    with open(fifo, "w"):
        python().join()
        settle((remote, "0"))
    assert remote.receive() == (2, 8)


@pytest.mark.parametrize("has_script", [False, pytest.param(True, marks=pytest.mark.torchscript)])
def test_under_the_hook_each_way_of_calling_a_model_is_one_request(python, has_script):
    def count_requests():
        import torch

        import servepin

        layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
        model = torch.jit.script(layers) if has_script else layers
        method, values, counts = model.forward if has_script else model, torch.ones(2, 8), []
        function = torch.compile(lambda x: layers(x) * 2, backend="eager")
        joined_late = servepin.current_worker() is None
        for call in (method, model, layers, function, method):
            call(values)
            counts.append(servepin.current_worker().requests.totals()[1])
        return joined_late, counts

    assert python(**python_hook({}))(count_requests) == (True, [1, 2, 3, 4, 5])


@pytest.mark.extended
def test_an_aotinductor_package_is_placed_and_says_that_its_width_is_fixed(python, tmp_path):
    def build():
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU())
        program = torch.export.export(model, (torch.ones(8, 64),))
        torch._inductor.aoti_compile_and_package(program, package_path=package)
        return model(torch.ones(8, 64)).sum().item()

    def run():
        import torch

        import servepin

        answer = torch._inductor.aoti_load_package(package)(torch.ones(8, 64)).sum().item()
        Kept.worker = servepin.current_worker()
        return answer

    package = str(tmp_path / "model.pt2")
    expected = python(root=True)(build)
    python().join()
    remote = python(root=True, **python_hook({}))
    assert remote(run) == pytest.approx(expected, abs=1e-3)
    assert (thread_masks(remote.pid), remote(codes)) == ({"1"}, ["compiled-width-fixed"])
