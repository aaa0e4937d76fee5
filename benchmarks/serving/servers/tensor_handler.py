"""A TorchServe handler whose requests are the bytes of one tensor: an image, or token ids."""

import torch

from servepin_torchserve import PinnedHandler

IMAGE = (1, 3, 224, 224)


class TensorHandler(PinnedHandler):
    def preprocess(self, requests):
        body = requests[0]["body"]
        if len(body) == torch.Size(IMAGE).numel():
            return torch.frombuffer(body, dtype=torch.uint8).reshape(IMAGE)
        return torch.frombuffer(body, dtype=torch.int64).reshape(1, -1)
