"""When real sessions are built again, under a share and a clock that the test sets."""

import os
import resource
import shutil
import signal
import threading

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness.onnx_chain import SIDE, write_graph, write_model
from harness.processes import wait_for
from servepin._runtimes.models.onnxruntime import sessions, source
from servepin._runtimes.rebuilding.model import IN_USE_SECONDS, RELOAD_PAUSE_SECONDS
from servepin.pools.onnxruntime import open_session
from tests.plugin_onnxruntime.support.scripted import ScriptedWorker

FEED = {"x": np.ones((2, SIDE), "float32")}


def width(session):
    return session.get_session_options().intra_op_num_threads


def widths_kept(session):
    return [sized.width for sized in session._servepin_sessions._sessions]


def run(session):
    return session.run(None, FEED)[0]


def native_threads():
    python = {thread.native_id for thread in threading.enumerate()}
    return set(map(int, os.listdir("/proc/self/task"))) - python


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setenv("SERVEPIN_CACHE_MIB", "0")


def test_a_share_that_comes_and_goes_builds_each_width_once(model):
    worker = ScriptedWorker(2)
    session = open_session(worker, model)
    expected = run(session)
    for round_number in range(5):
        for share in (1, 2):
            worker.set_share(share, fair=1)
            worker.settle(after=20)
            assert np.allclose(run(session), expected, atol=1e-5)
            assert width(session) == share
        if round_number == 0:
            worker.turns.clear()
    assert worker.turns == []


def test_a_width_that_is_no_longer_used_is_freed_with_its_threads(model):
    before, worker = native_threads(), ScriptedWorker(1)
    session = open_session(worker, model)
    for share in (3, 1):
        worker.set_share(share, fair=1)
        run(session)
        worker.settle()
    assert widths_kept(session) == [3, 1]
    worker.settle(after=sessions.SPARE_SECONDS)
    assert widths_kept(session) == [1]
    wait_for(lambda: native_threads() <= before)


def test_an_idle_model_is_left_alone_when_demand_takes_its_cores(model, weights_cache):
    worker = ScriptedWorker(2)
    session = open_session(worker, model)
    worker.set_share(1, fair=2)
    worker.settle(after=RELOAD_PAUSE_SECONDS)
    assert (width(session), worker.turns, weights_cache.exists()) == (2, [], False)


@pytest.mark.usefixtures("no_cache")
def test_without_a_copy_reloads_wait_for_use_a_steady_share_and_a_pause(model):
    worker = ScriptedWorker(4)
    session = open_session(worker, model)

    def width_after(share, seconds, used=True):
        worker.set_share(share)
        worker.settle(after=seconds)
        for _ in range(2):  # the first step may be an attempt at a copy
            if used:
                run(session)
            worker.settle(after=IN_USE_SECONDS / 2)
        return width(session)

    worker.grants = lambda size, steady: not steady
    assert width_after(1, 0, used=False) == 1  # the first narrowing
    assert width_after(2, RELOAD_PAUSE_SECONDS) == 1
    worker.grants = lambda size, steady: True
    assert width_after(2, RELOAD_PAUSE_SECONDS, used=False) == 1
    assert width_after(2, 0) == 2
    assert width_after(3, 0) == 2
    assert width_after(3, RELOAD_PAUSE_SECONDS) == 3


def test_only_the_wide_sessions_threads_are_offered_for_a_loan(model):
    worker = ScriptedWorker(2)
    before = native_threads()
    session = open_session(worker, model)
    worker.offer_loan(5)
    run(session)
    worker.settle()
    assert worker.request().threads == 5
    wait_for(lambda: len(native_threads() - before) == 1 + 4)
    helpers = set(worker.pools[0].helper_threads(5))
    assert len(helpers) == 4
    assert helpers < native_threads() - before


def test_helpers_give_way_on_a_busy_core_and_the_caller_keeps_its_policy(model):
    before = native_threads()
    session = open_session(ScriptedWorker(3), model)
    assert [os.sched_getscheduler(tid) for tid in native_threads() - before] == [os.SCHED_BATCH] * 2
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
    options = session.get_session_options()
    assert options.get_session_config_entry("session.intra_op.spin_duration_us") == "100"
    assert options.get_session_config_entry("session.force_spinning_stop") == "1"


def test_the_wide_session_is_dropped_when_its_buffers_would_not_fit(model, monkeypatch):
    worker = ScriptedWorker(1)
    session = open_session(worker, model)
    worker.offer_loan(2)
    run(session)
    worker.settle()
    assert widths_kept(session) == [2, 1]
    monkeypatch.setattr(sessions, "is_free", lambda size: size < 16 << 20)
    monkeypatch.setattr(session._servepin_sessions._footprint, "working_memory", lambda: 1 << 40)
    worker.grants = lambda size, steady: size < 1 << 40
    worker.settle()
    assert (widths_kept(session), worker.request().threads) == ([1], 1)


@pytest.mark.slow
def test_memory_is_judged_by_the_load_and_not_by_the_file(tmp_path):
    """The file has a few bytes, and its 64 MiB of weights are folded from constants."""
    shape = numpy_helper.from_array(np.array([SIDE, 32768]), "shape")
    nodes = [
        helper.make_node("ConstantOfShape", ["shape"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    worker = ScriptedWorker(2)
    session = open_session(worker, write_nodes(tmp_path, nodes, [shape]))
    worker.set_share(1)
    worker.grants = lambda size, steady: False
    worker.settle()
    assert width(session) == 2
    assert min(worker.turns) >= 64 << 20


def write_nodes(folder, nodes, constants=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    return write_graph(folder / "model.onnx", helper.make_graph(nodes, "g", [x], [y], constants))


TRAINING = [
    numpy_helper.from_array(np.array(v, t), n) for n, v, t in [("r", 0.5, "f"), ("t", 1, "?")]
]
RANDOM = {
    "seeded": (helper.make_node("RandomNormalLike", ["x"], ["y"], seed=1.0), []),
    "unseeded": (helper.make_node("RandomUniformLike", ["x"], ["y"]), []),
    "dropout": (helper.make_node("Dropout", ["x", "r", "t"], ["y"], seed=1), TRAINING),
}


@pytest.mark.parametrize("case", RANDOM)
def test_a_random_operator_goes_on_as_in_a_stock_session(tmp_path, case):
    path = write_nodes(tmp_path, [RANDOM[case][0]], RANDOM[case][1])
    worker = ScriptedWorker(2)
    ours, stock = open_session(worker, path), onnxruntime.InferenceSession(path)
    for share in (2, 1, 2):
        worker.set_share(share)
        worker.settle(after=RELOAD_PAUSE_SECONDS)
        assert np.array_equal(run(ours), run(stock))
    assert [(found.code, found.severity) for found in worker.findings] == [
        ("model-not-rebuilt", "note")
    ]


def test_an_operators_name_is_found_across_two_blocks_of_the_file(tmp_path):
    (tmp_path / "m").write_bytes(bytes(source.BLOCK_BYTES - 5) + b"Multinomial")
    assert source.ModelSource(str(tmp_path / "m"), None).draws_random_numbers


def test_the_callers_options_hold_in_a_rebuilt_session(model):
    worker, options = ScriptedWorker(2), onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("rows", 2)
    options.logid = "mine"
    session = open_session(worker, model, options, providers=["CPUExecutionProvider"])
    assert options.intra_op_num_threads == 0
    options.add_free_dimension_override_by_name("rows", 3)  # as if for another session
    worker.set_share(1)
    worker.settle()
    assert width(session) == 1
    assert session.get_inputs()[0].shape == list(run(session).shape) == [2, SIDE]
    assert session.get_session_options().logid == "mine"
    assert isinstance(session, onnxruntime.InferenceSession)
    assert session._model_path == model


@pytest.mark.parametrize(("asked", "given"), [(64, 2), (1, 1)])
def test_a_count_is_a_cap_and_the_whole_interface_works(model, asked, given):
    options, answers = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = asked
    session = open_session(ScriptedWorker(2), model, options)
    session.set_providers(["CPUExecutionProvider"])
    assert width(session) == given
    value = onnxruntime.OrtValue.ortvalue_from_numpy(FEED["x"])
    assert session.run_with_ort_values(["y"], {"x": value})[0].shape() == [2, SIDE]
    for feed in (FEED, {"x": FEED["x"][:, :3]}):
        session.run_async(None, feed, lambda *answer: answers.append(answer), 7)
    wait_for(lambda: len(answers) == 2)
    assert [(len(y), tag, bool(error)) for y, tag, error in answers] == [(1, 7, 0), (0, 7, 1)]


def test_a_value_that_the_session_made_outlives_a_rebuild(model):
    worker = ScriptedWorker(2)
    session = open_session(worker, model)
    value = session.create_ortvalue_from_shape_and_type([2, SIDE], np.float32, "cpu")
    value.update_inplace(FEED["x"])
    worker.set_share(1)
    worker.settle()
    assert width(session) == 1
    assert np.array_equal(session.run(None, {"x": value})[0], run(session))


def test_a_missing_file_fails_as_in_stock():
    worker = ScriptedWorker(2)
    with pytest.raises(Exception, match="NO_SUCHFILE"):
        open_session(worker, "absent.onnx")
    assert worker.findings == []


@pytest.mark.parametrize("replaced", ["chain.onnx", "weights"])
def test_a_replaced_file_never_enters_a_running_session(tmp_path, replaced):
    for name, seed in [("old", 0), ("new", 1)]:
        (tmp_path / name).mkdir()
        external = {"save_as_external_data": replaced == "weights", "location": "weights"}
        write_model(tmp_path / name / "chain.onnx", seed=seed, **external)
    worker = ScriptedWorker(2)
    session = open_session(worker, tmp_path / "old/chain.onnx")
    expected = run(session)
    shutil.move(tmp_path / "new" / replaced, tmp_path / "old" / replaced)
    worker.set_share(1)
    worker.settle()
    assert worker.codes == ["model-not-rebuilt"]
    assert np.array_equal(run(session), expected)


def test_a_lack_of_descriptors_delays_a_rebuild_and_does_not_end_it(model):
    worker, limit = ScriptedWorker(2), resource.getrlimit(resource.RLIMIT_NOFILE)
    session = open_session(worker, model)
    worker.set_share(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limit[1]))
    try:
        worker.settle()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
    assert width(session) == 2
    worker.offer_loan(2)
    for _ in range(2):
        run(session)
        worker.settle(after=5)
    assert widths_kept(session) == [2, 1]


def test_a_handlers_timeout_during_the_load_reaches_the_program(model, monkeypatch):
    """TimeoutError is an OSError, as are the failures to read the file that are passed over."""

    def deadline(*_):
        raise TimeoutError("the program's own")

    monkeypatch.setattr(source, "external_files", lambda block: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, deadline)
    try:
        with pytest.raises(TimeoutError, match="the program's own"):
            open_session(ScriptedWorker(2), model)
    finally:
        signal.signal(signal.SIGUSR1, before)
