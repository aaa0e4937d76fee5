"""A BLS model that awaits two calls of `matmul`, and adds what `stream` sends."""

import asyncio

import triton_python_backend_utils as pb_utils


def call(model, request):
    return pb_utils.InferenceRequest(
        model_name=model, inputs=request.inputs(), requested_output_names=["y"]
    )


class TritonPythonModel:
    async def execute(self, requests):
        [request] = requests
        answers = await asyncio.gather(*(call("matmul", request).async_exec() for _ in range(2)))
        if request.inputs()[0].as_numpy()[0] > 0:
            answers += list(call("stream", request).exec(decoupled=True))
        total = sum(tensor.as_numpy() for each in answers for tensor in each.output_tensors())
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", total)])]
