"""A model that knows nothing of servepin and computes with torch modules."""

import torch
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(6)))

    @torch.no_grad()
    def execute(self, requests):
        rows = (torch.full([512, 512], r.inputs()[0].as_numpy().item()) for r in requests)
        results = (self.layers(each)[0, :1].numpy() for each in rows)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", each)]) for each in results]
