"""A Triton model that doubles X, and gives its process id."""

import os
import time

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        time.sleep(0.02)
        return [triton.InferenceResponse(self.outputs(request)) for request in requests]

    def outputs(self, request):
        doubled = 2 * triton.get_input_tensor_by_name(request, "X").as_numpy()
        return [triton.Tensor("Y", doubled), triton.Tensor("PID", np.array([os.getpid()]))]
