"""A WSGI app that knows nothing of servepin. RUNTIME chooses what computes its answers."""

import json
import os

import numpy

RUNTIME = os.environ["RUNTIME"]
ones = numpy.ones((512, 512), numpy.float32)

if RUNTIME == "torch":
    import torch

    model, batch = torch.nn.Linear(512, 512).requires_grad_(False), torch.from_numpy(ones)

    def infer():
        model(batch)
elif RUNTIME == "onnxruntime":
    import onnxruntime

    session = onnxruntime.InferenceSession(os.environ["MODEL"])

    def infer():
        session.run(None, {"x": ones})
elif RUNTIME == "openvino":
    import openvino

    request = openvino.Core().compile_model(os.environ["MODEL"], "CPU").create_infer_request()

    def infer():
        request.infer({"x": ones})
else:

    def infer():
        ones @ ones


infer()


def app(environ, start_response):
    for _ in range(5):
        infer()
    start_response("200 OK", [])
    return [json.dumps({"pid": os.getpid()}).encode()]
