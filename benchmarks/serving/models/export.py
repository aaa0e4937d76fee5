"""Write one model in one format: `python -m benchmarks.serving.models.export minilm onnx`."""

import sys

import numpy as np

from benchmarks.serving.models import INPUTS, Model, inputs


def _export_program(model):
    import torch

    from benchmarks.serving.models.networks import network

    shape = {1: torch.export.Dim.DYNAMIC} if model.name == "minilm" else None
    example_input = torch.from_numpy(inputs(model)[0])
    return torch.export.export(network(model), (example_input,), dynamic_shapes=[shape])


def _write_pt2(model, path):
    import torch

    if model == Model("minilm"):
        from examples.torchserve_minilm import export

        export.export(path.parent)  # which writes the tokenizer too
    else:
        torch.export.save(_export_program(model), path)


def _write_onnx(model, path):
    import torch

    names = {"input_names": ["INPUT__0"], "output_names": ["OUTPUT__0"]}
    torch.onnx.export(_export_program(model), f=path, external_data=False, **names)


def _ctranslate2(model, path):
    from ctranslate2.converters import TransformersConverter

    from examples.torchserve_minilm.export import NAME

    TransformersConverter(NAME).convert(str(path), force=True)


def _xgboost(model, path):
    """500 trees of depth 8, fitted to a made-up function with noise."""
    import xgboost

    generator = np.random.default_rng(0)
    rows = generator.standard_normal((5000, INPUTS[model.name][1][1]), np.float32)
    labels = np.sin(rows).sum(axis=1) + generator.standard_normal(len(rows))
    settings = {"max_depth": 8, "eta": 0.02, "max_bin": 32, "nthread": 1}
    xgboost.train(settings, xgboost.DMatrix(rows, labels), 500).save_model(path)


if __name__ == "__main__":
    chosen, kind = Model.parse(sys.argv[1]), sys.argv[2]
    writers = {"pt2": _write_pt2, "onnx": _write_onnx, "ct2": _ctranslate2, "ubj": _xgboost}
    writers[kind](chosen, chosen.path(kind))
