"""What a worker of gunicorn or of the plain server runs. There is no placement code in it."""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.serving.models import Model


def _torch_predictor(module):
    import torch

    def predict(tensor):
        with torch.inference_mode():
            return module(torch.from_numpy(tensor)).numpy()

    return predict


def _eager(model):
    from benchmarks.serving.models.networks import network

    return _torch_predictor(network(model))


def _load_exported(model):
    import torch

    return _torch_predictor(torch.export.load(model.path("pt2")).module())


def _onnxruntime(model):
    import onnxruntime

    options = None
    if os.environ.get("BENCHMARK_NO_SPINNING"):
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(str(model.path("onnx")), options)
    return lambda tensor: session.run(None, {"INPUT__0": tensor})[0]


def _xgboost(model):
    import xgboost

    booster = xgboost.Booster(model_file=model.path("ubj"))
    return lambda tensor: booster.inplace_predict(tensor)


def _ctranslate2(model):
    # Its converters import these where they are installed, which serving does not need.
    sys.modules["torch"] = sys.modules["transformers"] = None
    import ctranslate2

    encoder = ctranslate2.Encoder(str(model.path("ct2")), device="cpu")
    return lambda tensor: np.array(encoder.forward_batch(tensor.tolist()).pooler_output)


_LOADERS = {
    "eager": _eager,
    "exported": _load_exported,
    "onnxruntime": _onnxruntime,
    "xgboost": _xgboost,
    "ctranslate2": _ctranslate2,
}


def load(runtime, model_name, folder):
    """A function from a request's bytes to the answer's. `folder` gets a file once it is loaded."""
    model = Model.parse(model_name)
    predict = _LOADERS[runtime](model)
    Path(folder, f"{os.getpid()}.ready").touch()
    return lambda body: predict(model.tensor(body)).tobytes()


def wsgi(*arguments):
    answer = load(*arguments)

    def respond(environ, start_response):
        body = answer(environ["wsgi.input"].read())
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    return respond
