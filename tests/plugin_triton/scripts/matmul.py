"""A model that knows nothing of servepin and computes on numpy's BLAS threads.

It is written in the ways that a wrapper could break: it names its own class, has an attribute
called `worker`, and has no `finalize`.
"""

import os
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class Base:
    def initialize(self, args):
        self.matrix = np.random.default_rng(0).integers(0, 3, (600, 600)).astype(np.float32)


class TritonPythonModel(Base):
    def __init__(self):
        self.worker = "my own"

    def initialize(self, args):
        super(TritonPythonModel, self).initialize(args)  # noqa: UP008
        notes = Path(args["model_repository"]).parent.with_name("loaded_on")
        notes.mkdir(exist_ok=True)
        (notes / str(os.getpid())).write_text(str(sorted(os.sched_getaffinity(0))))

    def execute(self, requests):
        assert self.worker == "my own"
        return [self.respond(request) for request in requests]

    def respond(self, request):
        x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
        for _ in range(8):
            product = self.matrix @ self.matrix
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", x + product[0, 0])])
