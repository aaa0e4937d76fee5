"""`python default_pool.py BACKEND MODEL.onnx` prints the size of that runtime's default pool."""

import os
import sys


def onnxruntime_threads(file):
    import onnxruntime

    before = len(os.listdir("/proc/self/task"))
    session = onnxruntime.InferenceSession(file)
    started = len(os.listdir("/proc/self/task")) - before
    del session
    return started + 1  # the caller computes too


def openvino_threads(file):
    sys.modules.setdefault("openvino.tools.ovc", None)  # its import sends telemetry
    import openvino

    return openvino.Core().compile_model(file, "CPU").get_property("INFERENCE_NUM_THREADS")


def pytorch_threads(file):
    import torch

    return torch.get_num_threads()


if __name__ == "__main__":
    print(globals()[f"{sys.argv[1]}_threads"](sys.argv[2]))
