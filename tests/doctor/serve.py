"""Keeps a runtime busy with a tiny model: `serve.py onnxruntime|openvino MODEL`.

The runtime's settings are taken from the environment, as a server would from its config.
"""

import os
import sys

import numpy

runtime, model = sys.argv[1:]
inputs = {"x": numpy.ones((512, 512), numpy.float32)}
if runtime == "onnxruntime":
    import onnxruntime

    options, name = onnxruntime.SessionOptions(), "intra_op_num_threads"
    setattr(options, name, int(os.environ.get(name, 0)))
    session = onnxruntime.InferenceSession(model, options)

    def infer():
        session.run(None, inputs)
else:
    import openvino

    names = ("INFERENCE_NUM_THREADS", "ENABLE_CPU_PINNING")
    properties = {name: os.environ[name] for name in names if name in os.environ}
    request = openvino.Core().compile_model(model, "CPU", properties).create_infer_request()

    def infer():
        request.infer(inputs)


infer()
print(flush=True)
while True:
    infer()
