"""A small ONNX model with seeded weights, in a format that every tested release reads."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE = 512


def write_model(path, layers=4, seed=0, side=SIDE, **saving):
    """Write a chain of matrix products from `x` to `y`. At the default side each takes 1 MiB."""
    random = np.random.default_rng(seed)
    names = ["x", *(f"h{layer}" for layer in range(1, layers)), "y"]
    weights = [
        numpy_helper.from_array(
            random.normal(0, 0.9 / side**0.5, (side, side)).astype("float32"), f"w{layer}"
        )
        for layer in range(layers)
    ]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(layers)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", side]) for name in "xy")
    return write_graph(path, helper.make_graph(nodes, "chain", [x], [y], weights), **saving)


def write_graph(path, graph, **saving):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, str(path), **saving)
    return str(path)
