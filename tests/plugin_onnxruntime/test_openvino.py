"""When OpenVINO models are compiled again, under a share that the test sets."""

import shutil
import sys

import numpy as np
import pytest

from servepin.pools.openvino import compile_model
from tests.plugin_onnxruntime.support.scripted import ScriptedWorker

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_cpus")]

ONES = np.ones((1, 64), "float32")


@pytest.fixture(scope="module")
def openvino():
    sys.modules.setdefault("openvino.tools.ovc", None)  # whose import sends telemetry
    import openvino
    import openvino.opset13

    return openvino


def scaling_model(openvino, factor):
    x = openvino.opset13.parameter([1, 64], np.float32)
    return openvino.Model([openvino.opset13.multiply(x, factor * ONES)], [x])


def narrowed(worker):
    worker.set_share(1)
    worker.settle()
    return worker.codes


def test_a_model_follows_its_share(openvino):
    worker = ScriptedWorker(2)
    compiled = compile_model(worker, scaling_model(openvino, 2))
    assert narrowed(worker) == []
    assert compiled.get_property("INFERENCE_NUM_THREADS") == 1
    assert np.array_equal(compiled(ONES)[0], 2 * ONES)


def test_a_random_operator_goes_on_as_in_stock(openvino):
    ops = openvino.opset13
    x = ops.parameter([1, 64], np.float32)
    noise = ops.random_uniform(ops.shape_of(x), np.float32(0), np.float32(1), "f32", 1, 2)
    model, worker = openvino.Model([ops.add(x, noise)], [x]), ScriptedWorker(2)
    ours, stock = compile_model(worker, model), openvino.Core().compile_model(model, "CPU")
    assert np.array_equal(ours(ONES)[0], stock(ONES)[0])
    assert narrowed(worker) == ["model-not-rebuilt"]
    assert np.array_equal(ours(ONES)[0], stock(ONES)[0])


def test_replaced_weights_never_enter_a_running_model(openvino, tmp_path):
    for name, factor in [("old", 2), ("new", 3)]:
        openvino.save_model(scaling_model(openvino, factor), tmp_path / f"{name}.xml")
    worker = ScriptedWorker(2)
    compiled = compile_model(worker, str(tmp_path / "old.xml"))
    shutil.move(tmp_path / "new.bin", tmp_path / "old.bin")
    assert narrowed(worker) == ["model-not-rebuilt"]
    assert np.array_equal(compiled(ONES)[0], 2 * ONES)


def test_a_property_that_a_release_no_longer_knows_leaves_the_stock_model(openvino, monkeypatch):
    from servepin._runtimes.models.openvino import builds

    monkeypatch.setitem(builds._DEFAULTS, "WITHDRAWN_PROPERTY", "NO")
    worker = ScriptedWorker(2)
    compiled = compile_model(worker, scaling_model(openvino, 2))
    assert type(compiled) is openvino.CompiledModel
    assert np.array_equal(compiled(ONES)[0], 2 * ONES)
    assert len(worker.findings) == 1


def test_a_bad_model_fails_as_in_stock(openvino):
    worker = ScriptedWorker(2)
    with pytest.raises(RuntimeError, match="absent"):
        compile_model(worker, "absent.xml")
    assert worker.findings == []


def test_a_signal_can_be_handled_after_models_were_freed_oldest_first(start, model):
    program = start()
    for _ in range(2):
        program.compile_with_openvino(model)
    program.drop()
    assert program.handle_a_signal()
