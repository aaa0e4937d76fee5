"""The drop-in in a real worker, beside real neighbours."""

import fcntl
import os

import pytest

from harness.processes import report
from tests.plugin_onnxruntime.support.steering import until

pytestmark = pytest.mark.slow

ONE_CORE = ([[0]], [[1]])


def test_no_request_fails_while_the_share_shrinks_and_grows(start, neighbour, model):
    ours = start(SERVEPIN_LEND="0")
    ours.load(model)
    ours.start_clients()
    other = neighbour()
    until(lambda: ours.width() == 1 and ours.masks() in ONE_CORE)
    other.process.kill()
    until(lambda: ours.width() == 2 and ours.masks() == [[0, 1]])
    ours.stop_clients()
    until(lambda: ours.helper_share() > 0.1)
    ours.end()
    assert ours.stderr == ""


def test_helpers_end_with_their_session(start, model):
    ours = start()
    ours.load(model)
    ours.drop()
    without = ours.native_threads()
    ours.load(model)
    (helper,) = set(ours.native_threads()) - set(without)
    ours.drop()
    until(lambda: helper not in ours.threads())


def test_a_forked_child_gets_a_pool_and_its_parent_gives_way(start, model):
    ours = start()
    ours.load(model)
    assert ours.in_child("gets_helpers") == 0
    assert report("status")[1]["workers"] == []
    ours.run()
    assert [worker["pid"] for worker in report("status")[1]["workers"]] == [ours.process.pid]


def test_a_pool_that_a_child_cannot_restore_is_reported(start, model, tmp_path):
    ours = start()
    ours.load(model, enable_profiling=True, profile_file_prefix=tmp_path / "profile")
    assert ours.in_child("run") == 0
    assert "[pool-lost-in-fork]" in ours.stderr


@pytest.mark.parametrize("disabled", [False, True], ids=["imported", "disabled and loaded"])
def test_a_child_runs_its_c_exit_handlers_unless_it_inherits_a_managed_session(
    start, model, tmp_path, disabled
):
    (folder := tmp_path / "removed at exit").mkdir()
    ours = start(SERVEPIN_DISABLE=str(int(disabled)))
    ours.import_drop_in_and_register_c_exit_handler(folder)
    if disabled:
        ours.load(model, intra_op_num_threads=1)  # a stock child with a pool would hang
    assert ours.in_child("threads") == 0
    assert not folder.exists()


def test_a_cache_lock_that_is_held_for_ever_stops_no_load_fork_or_exit(
    start, neighbour, model, weights_cache
):
    weights_cache.mkdir(parents=True)
    holder = os.open(weights_cache, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    ours = start()
    ours.load(model)
    neighbour()
    until(lambda: ours.width() == 1)  # from a copy, which it has written without the lock
    assert str(weights_cache) in ours.maps()
    ours.load(model, logid="with options, it writes another")
    until(lambda: ours.requests() and "servepin-build" in ours.python_threads())
    ours.load(model)
    assert ours.in_child("run") == 0
    ours.end()
    os.close(holder)


def test_disabled_it_is_the_plain_session(start, model, ledger):
    ours = start(SERVEPIN_DISABLE="1")
    ours.load(model)
    assert ours.width() == 0
    assert not ledger.exists()


def test_a_gpu_provider_gets_a_small_pool_that_floats(start, model):
    """There is no GPU here: the CPU provider runs under CUDA's name."""
    ours = start()
    ours.pretend_the_cpu_is_a_gpu()
    assert ours.load_on_gpu(model) == [False, ours.width(), False]


@pytest.mark.parametrize(
    "name",
    [
        "_create_inference_session",
        "_model_path",
        "_model_bytes",
        "_sess_options",
        "_sess_options_initial",
        "_sess",
        "_iobinding",
    ],
)
def test_without_a_private_name_it_serves_and_warns_once(start, model, name):
    ours = start()
    ours.remove_from_onnxruntime(name)
    for _ in range(2):
        ours.load(model)
        ours.bind()
        ours.run_bound()
    ours.end()
    (warning,) = ours.stderr.splitlines()
    assert "ONNX Runtime" in warning
    assert name in warning
