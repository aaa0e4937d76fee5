"""BaseHandler compiles the model, as `pt2` asks. After the first request it may not do so again."""

import torch
from probe import seen
from ts.torch_handler.base_handler import BaseHandler


class Handler(BaseHandler):
    def preprocess(self, data):
        return torch.ones(256, 512)

    def postprocess(self, output):
        torch.compiler.set_stance("fail_on_recompile")
        frames = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        return [dict(seen(), result=output[0, :4].tolist(), graphs=frames)]
