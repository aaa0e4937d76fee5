"""The drop-in on a real server, against each runtime's own answers."""

import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness.processes import servepin, thread_masks
from tests.plugin_triton import models

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[3] / "examples/triton_minilm"
SENTENCES = ["A cat sits.", "A kitten is sitting down.", "Rates fell."]
# A batch leaves when it has six rows, and not before.
BATCHES = """max_batch_size: 6
dynamic_batching { preferred_batch_size: [6] max_queue_delay_microseconds: 60000000 }
"""


def infer(server, protocol, model, inputs):
    address = server.grpc if protocol is grpc else server.http
    tensors = []
    for name, array in inputs.items():
        tensors.append(protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array)
    with protocol.InferenceServerClient(address) as client:
        return client.infer(model, tensors)


def inputs_of(rows, seed):
    random = np.random.default_rng(seed)
    return {"ids": random.integers(0, 10, (rows, 3)), "scale": random.random((rows, 1), "float32")}


def own_runtime(kind, file):
    """A function from inputs to `rows`."""
    if kind in ("exported", "aoti", "torchscript"):
        import torch

        eager = models.build_torch_model().requires_grad_(False)
        return lambda ids, scale: eager(torch.tensor(scale), torch.tensor(ids))["rows"].numpy()
    if kind == "openvino":
        compiled = models.openvino().Core().compile_model(file, "CPU")
        return lambda ids, scale: compiled({"ids": ids, "scale": scale[:, 0]})["rows"]
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    return lambda ids, scale: session.run(["rows"], {"ids": ids, "scale": scale[:, 0]})[0]


def at_once(server, protocol, model, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return [pool.submit(infer, server, protocol, model, inputs) for inputs in requests]


@pytest.mark.parametrize(
    "kind",
    [
        "onnx",
        "openvino",
        "exported",
        "aoti",
        pytest.param("torchscript", marks=pytest.mark.torchscript),
    ],
)
def test_each_format_answers_as_its_runtime_does(host, files, kind):
    stated = models.TENSORS if kind == "torchscript" else ""
    assert host.add(kind, BATCHES + stated + models.group(policy="one"), file=files[kind]) is None
    expected = own_runtime(kind, files[kind])
    for protocol in (http, grpc):
        for sizes in ([6], [1, 3, 2]):
            requests = [inputs_of(rows, seed=rows) for rows in sizes]
            for inputs, answer in zip(requests, at_once(host.server, protocol, kind, requests)):
                np.testing.assert_array_equal(answer.result().as_numpy("rows"), expected(**inputs))
                assert answer.result().as_numpy("seen").tolist() == [[6]] * len(inputs["ids"])
    assert thread_masks(*host.server.stubs(kind)) == {"1"}

    if kind != "openvino":  # whose Gather gives zeros for an index that is out of range
        good, bad = inputs_of(4, seed=1), inputs_of(2, seed=2)
        bad["ids"][0, 0] = 99
        served, refused = at_once(host.server, grpc, kind, [good, bad])
        np.testing.assert_array_equal(served.result().as_numpy("rows"), expected(**good))
        assert refused.exception().status() == "StatusCode.INVALID_ARGUMENT"
        assert "frame #" not in refused.exception().message()


@pytest.mark.parametrize(
    "kind", ["onnx", "openvino", pytest.param("exported", marks=pytest.mark.extended)]
)
def test_the_backend_is_all_that_a_config_must_state(host, files, kind):
    assert host.add(f"bare_{kind}", "", file=files[kind]) is None
    stated = host.server.call(f"models/bare_{kind}")[1]
    assert {t["name"]: (t["datatype"], t["shape"]) for t in stated["inputs"]} == {
        "ids": ("INT64", [-1, -1]),
        "scale": ("FP32", [-1]),
    }
    inputs = {"ids": np.array([[1], [2]]), "scale": np.ones(2, "float32")}
    rows = infer(host.server, http, f"bare_{kind}", inputs).as_numpy("rows")
    np.testing.assert_allclose(rows[:, 0], models.TABLE[1:3], rtol=0.01)
    with pytest.raises(InferenceServerException, match=r"\[400\]"):
        infer(host.server, http, f"bare_{kind}", inputs | {"scale": np.ones(3, "float32")})
    assert infer(host.server, http, f"bare_{kind}", inputs).as_numpy("seen").tolist() == [2, 2]


def test_text_and_scalars_pass_through(host, tmp_path):
    import onnx

    graph = """<ir_version: 8, opset_import: ["": 17]>
        g (string[N] text, float x) => (string[N] same, float y)
        { same = Identity(text) y = Neg(x) }
    """
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "Echo.ONNX")
    assert host.add("text", "", file=tmp_path / "Echo.ONNX") is None
    text = np.array(["größe".encode(), b""], dtype=object)
    answer = infer(host.server, grpc, "text", {"text": text, "x": np.ones(1, "float32")})
    assert answer.as_numpy("same").tolist() == text.tolist()
    assert answer.as_numpy("y").tolist() == [-1]


@pytest.mark.parametrize(
    ("name", "kind", "config", "told"),
    [
        pytest.param(
            "untyped",
            "torchscript",
            "",
            "List each input and output",
            marks=pytest.mark.torchscript,
        ),
        ("misnamed", "onnx", 'output { name: "row" }', "Use one of: rows, seen"),
    ],
)
def test_a_config_that_does_not_fit_fails_the_load_with_the_fix(
    host, files, name, kind, config, told
):
    assert told in host.add(name, config, file=files[kind])


def test_minilm_example_matches_eager_torch_under_host_policy(host, tmp_path):
    import torch

    example = runpy.run_path(str(EXAMPLE / "export.py"))
    client = load_minilm_example(host, example["export_model"](tmp_path))
    eager = example["Encoder"]().eval().requires_grad_(False)
    for sentences in (SENTENCES, ["One sentence that is longer than the example inputs were."]):
        inputs = client["tokenize"](sentences)
        expected = eager(**{name: torch.from_numpy(array) for name, array in inputs.items()})
        for protocol in (http, grpc):
            states = infer(host.server, protocol, "minilm", inputs).as_numpy("last_hidden_state")
            np.testing.assert_allclose(states, expected["last_hidden_state"], atol=1e-5)


@pytest.mark.extended
def test_minilm_example_matches_onnxruntime_under_host_policy(host, tmp_path):
    import onnxruntime

    shutil.rmtree(host.repository / "minilm", ignore_errors=True)
    file = runpy.run_path(str(EXAMPLE / "download.py"))["download"](tmp_path)
    inputs = load_minilm_example(host, file)["tokenize"](SENTENCES)
    [expected] = onnxruntime.InferenceSession(file).run(None, inputs)
    states = infer(host.server, http, "minilm", inputs).as_numpy("last_hidden_state")
    np.testing.assert_allclose(states, expected, atol=1e-5)


def load_minilm_example(host, file):
    """Pack and load `file` as the example's README does, and return the client's globals."""
    flags = ["--instances", 2, "--host-policy", "both", "--max-batch-size", 16]
    result = servepin("pack", "triton", file, "-o", host.repository / "minilm", *flags)
    assert result.returncode == 0, result.stderr
    assert host.load("minilm") is None
    client = runpy.run_path(str(EXAMPLE / "client.py"))
    cat, kitten, rates = client["embed"](host.server.http, client["tokenize"](SENTENCES))
    assert cat @ kitten > 0.5 > cat @ rates
    assert host.masks("minilm") == ["0", "1"]
    return client
