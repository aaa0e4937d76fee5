"""MiniLM and ResNet-50 as torch modules: pretrained, or built from torch alone."""

import torch
from torch import nn


def network(model):
    """The module in evaluation mode. Random weights are the same in every process."""
    torch.manual_seed(0)
    if model.random:
        return (_RandomMiniLM() if model.name == "minilm" else _RandomResNet50()).eval()
    if model.name == "resnet50":
        return _ResNet50().eval()
    from examples.torchserve_minilm.export import SentenceEncoder

    return SentenceEncoder().eval()


class _ResNet50(nn.Module):
    def __init__(self):
        from transformers import AutoModelForImageClassification

        super().__init__()
        self.net = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def forward(self, pixels):
        return self.net(pixels.float() / 255).logits


class _EncoderLayer(nn.Module):
    """BERT's layer. torch's own runs as one fused operator, which the real model does not."""

    def __init__(self, width=384, heads=12):
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens):
        query, key, value = (
            project(tokens).view(1, -1, self.heads, self.head_width).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        weights = (query @ key.transpose(2, 3) * self.head_width**-0.5).softmax(-1)
        tokens = self.first_norm(tokens + self.mix((weights @ value).transpose(1, 2).flatten(2)))
        return self.second_norm(tokens + self.feed_forward(tokens))


class _RandomMiniLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(30_522, 384)
        self.layers = nn.Sequential(*(_EncoderLayer() for _ in range(6)))

    def forward(self, ids):
        return nn.functional.normalize(self.layers(self.embedding(ids)).sum(1))


def _convolution(inputs, outputs, size, stride=1):
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class _Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *_convolution(inputs, width, 1),
            nn.ReLU(),
            *_convolution(width, width, 3, stride),
            nn.ReLU(),
            *_convolution(width, 4 * width, 1),
        )
        projection = _convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, features):
        return torch.relu(self.body(features) + self.shortcut(features))


class _RandomResNet50(nn.Module):
    def __init__(self):
        super().__init__()
        layers, channels = [*_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
        for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
            for block in range(blocks):
                layers.append(_Bottleneck(channels, width, 1 if block else stride))
                channels = 4 * width
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]
        self.layers = nn.Sequential(*layers, *head)

    def forward(self, pixels):
        return self.layers(pixels.float() / 255)
