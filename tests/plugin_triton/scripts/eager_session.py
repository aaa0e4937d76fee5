"""A model that opens and runs its ONNX Runtime session at import, before `initialize`."""

from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as pb_utils

SESSION = onnxruntime.InferenceSession(str(Path(__file__).with_name("model.onnx")))


def look_up(scale):
    return SESSION.run(["rows"], {"ids": np.array([[3]]), "scale": scale})[0][0, 0, :1]


look_up(np.ones(1, np.float32))


class TritonPythonModel:
    def execute(self, requests):
        results = (look_up(request.inputs()[0].as_numpy()) for request in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", each)]) for each in results]
