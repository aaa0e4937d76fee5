"""An eager model, for --model-file. Its weights are whole numbers, so its answers are exact."""

import torch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", (torch.arange(512 * 512) % 3).float().reshape(512, 512))

    def forward(self, x):
        for _ in range(8):
            x = (x @ self.weight) % 7
        return x
