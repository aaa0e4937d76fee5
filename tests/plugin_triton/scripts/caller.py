"""A BLS model that passes its input to `matmul`. It has slots, and no `initialize`."""

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    __slots__ = ()

    def execute(self, requests):
        return [
            pb_utils.InferenceRequest(
                model_name="matmul", inputs=request.inputs(), requested_output_names=["y"]
            ).exec()
            for request in requests
        ]
