"""A TorchServe handler that knows nothing of servepin."""

import torch
from ts.torch_handler.base_handler import BaseHandler


class Handler(BaseHandler):
    def initialize(self, context):
        self.weights = torch.ones(512, 512)

    def handle(self, data, context):
        return [sum(int(self.weights.mm(self.weights)[0, 0]) for _ in range(30))]
