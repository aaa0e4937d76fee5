"""A PinnedModel that answers with where it was loaded and how large its pools are."""

import json
import os

import numpy as np
import threadpoolctl
import triton_python_backend_utils as pb_utils

from servepin_triton import PinnedModel


class TritonPythonModel(PinnedModel):
    def initialize(self, args):
        self.loaded_on = sorted(os.sched_getaffinity(0))

    def execute(self, requests):
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        report = {"loaded_on": self.loaded_on, "pools": pools, "pid": os.getpid()}
        tensor = pb_utils.Tensor("report", np.array([json.dumps(report)], dtype=object))
        return [pb_utils.InferenceResponse([tensor]) for _ in requests]
