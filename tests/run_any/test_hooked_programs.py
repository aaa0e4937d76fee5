"""Programs with ONNX Runtime, torch or OpenVINO that never import servepin."""

from pathlib import Path

import pytest

import servepin
from harness.processes import thread_masks
from tests.plugin_onnxruntime.releases import install_old_release
from tests.plugin_onnxruntime.support.steering import until
from tests.run_any.support.serving import ONE_CORE, workers

pytestmark = pytest.mark.slow


def test_a_library_that_builds_its_own_session(hooked, neighbour):
    neighbour()
    program = hooked()
    program.import_module("magika")
    assert program.process.pid not in workers()
    assert program.identify_with_magika() == ["python", 1]
    (cpu,) = workers()[program.process.pid]["cpus"]
    until(lambda: thread_masks(program.process.pid) == {str(cpu)})


def test_an_environment_without_servepin(hooked, neighbour, model):
    neighbour()
    program = hooked(python=install_old_release("1.7")["python"])
    program.run_session(model)
    until(lambda: thread_masks(program.process.pid) in ONE_CORE)


def test_the_drop_in_under_the_hook_has_one_pool(hooked, model):
    program = hooked()
    program.run_session(model)
    before = program.thread_count()
    program.load_drop_in(model)
    until(lambda: program.thread_count() == before + 1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_multiprocessing_pool_gets_the_cores_and_its_parent_none(hooked, model, method):
    program = hooked()
    program.run_session(model)
    program.start_pool(method)
    pids = until(lambda: len(pids := program.run_in_pool(model)) == 2 and pids)
    assert {pid: len(worker["cpus"]) for pid, worker in workers().items()} == dict.fromkeys(pids, 1)


def test_a_threaded_torch_server_divides_its_share(hooked, neighbour):
    program = hooked(OMP_PROC_BIND="true")
    program.start_threaded_server()
    assert program.product() == program.in_child("product")  # the parent's team would hang it
    assert workers() == {}
    assert program.widths(1) == [2]
    program.widths(4)
    assert program.widths(4) == [1] * 4
    neighbour()
    until(lambda: thread_masks(program.process.pid) in ONE_CORE and program.widths(1) == [1])


def test_a_whole_generate_is_one_request(hooked):
    stock, program = hooked(SERVEPIN_DISABLE="1"), hooked()
    for each in (stock, program):
        each.load_language_model()
    assert program.generate() == stock.generate()
    assert program.count_requests("generate") == 1


def test_openvino_is_sized_and_follows_the_plan(hooked, neighbour, model):
    program = hooked(MALLOC_MMAP_THRESHOLD_="65536")  # so that a write to a freed tensor crashes
    program.compile(model)
    program.make_infer_request()
    until(lambda: program.helper_share("infer") > 0.1)
    neighbour()
    until(lambda: program.helper_share("infer") < 0.02)
    until(lambda: thread_masks(program.process.pid) in ONE_CORE)
    until(lambda: program.compiled_width() == 1)
    assert program.early_request_and_queue_agree()
    program.end()


def test_openvino_can_grow_past_the_share_that_it_first_saw(hooked, neighbour, model):
    other, program = neighbour(), hooked()
    program.compile(model)
    until(lambda: program.helper_share("infer") < 0.02)
    other.end()
    until(lambda: thread_masks(program.process.pid) == {"0-1"})
    program.compile(model)
    until(lambda: program.helper_share("infer") > 0.1)


@pytest.mark.parametrize("device", ["CPU", "AUTO"])
@pytest.mark.parametrize("parent", ["gunicorn", "script"])
def test_openvino_in_a_forked_child_has_threads_or_says_so(hooked, model, device, parent):
    program = hooked()
    program.compile(model, device, program_name=parent)
    in_parent, in_child = (1, 2) if parent == "gunicorn" else (2, 1)
    assert program.compiled_width() == in_parent
    assert program.in_child("compiled_width") == in_child, program.stderr
    assert ("[pool-lost-in-fork]" in program.stderr) == (in_child == 1)


def test_the_variables_that_the_first_release_printed_still_place_a_program(hooked, model):
    package = Path(servepin.__file__).parent
    pasted = [f"PYTHONPATH={package / '_generic/site'}", f"SERVEPIN_HOME={package.parent}"]
    program = hooked("env", "-u", "SERVEPIN_RUNTIMES", *pasted)
    program.run_session(model)
    assert program.process.pid in workers()
