"""How the drop-in joins requests and matches tensors, where no server is needed to show it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from servepin import ServepinError
from servepin_triton.worker.drop_in.batching import run_together
from servepin_triton.worker.drop_in.formats.torchscript import TorchScript

pytestmark = pytest.mark.slow  # it imports torch


def test_only_requests_of_equal_shapes_are_joined():
    ran = []

    def double(inputs):
        ran.append(inputs["x"].shape)
        return [inputs["x"] * 2]

    requests = [{"x": np.full(shape, n)} for n, shape in enumerate([(1, 2), (1, 3), (2, 2)])]
    for inputs, [output] in zip(requests, run_together(double, requests)):
        np.testing.assert_array_equal(output, inputs["x"] * 2)
    assert ran == [(3, 2), (1, 3)]


def test_an_output_that_mixes_the_rows_is_never_split():
    requests = [{"x": np.array([1, 2])}, {"x": np.array([10])}]
    results = run_together(lambda inputs: [inputs["x"].sum(keepdims=True)], requests)
    assert [output.tolist() for [output] in results] == [[3], [10]]


class Pair(torch.nn.Module):
    def forward(self, a, b):
        return a - b, a + b


class Named(torch.nn.Module):
    def forward(self, given: dict[str, torch.Tensor]):
        return {"less": given["a"] - given["b"], "more": given["a"] + given["b"]}


def load(tmp_path, module, inputs, outputs):
    torch.jit.script(module()).save(tmp_path / "model.pt")
    config = {"input": [{"name": n} for n in inputs], "output": [{"name": n} for n in outputs]}
    return TorchScript(tmp_path / "model.pt", SimpleNamespace(config=config, gpu=None), None)


@pytest.mark.torchscript
@pytest.mark.parametrize(
    ("module", "inputs", "outputs"),
    [
        (Pair, {"b": 2, "a": 5}, {"first": 3, "second": 7}),
        (Pair, {"INPUT__1": 2, "INPUT__0": 5}, {"OUTPUT__1": 7}),
        (Pair, {"x": 5, "y": 2}, {"OUTPUT__1": 7, "OUTPUT__0": 3}),
        (Named, {"b": 2, "a": 5}, {"more": 7, "less": 3}),
    ],
)
def test_torchscript_tensors_are_matched(tmp_path, module, inputs, outputs):
    arrays = {name: np.array([value]) for name, value in inputs.items()}
    results = load(tmp_path, module, inputs, outputs).run(arrays)
    assert [result.item() for result in results] == list(outputs.values())


@pytest.mark.torchscript
def test_a_missing_torchscript_input_fails_the_load(tmp_path):
    with pytest.raises(ServepinError, match=r"the model takes \['a', 'b'\]"):
        load(tmp_path, Pair, ["a"], ["y"])
