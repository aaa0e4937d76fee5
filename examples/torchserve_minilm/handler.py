"""Sentence embeddings. The base class is all that differs from a stock handler."""

from pathlib import Path

import torch
from tokenizers import Tokenizer

from servepin_torchserve import PinnedHandler


class Embedder(PinnedHandler):
    def initialize(self, context):
        super().initialize(context)
        folder = Path(context.system_properties["model_dir"])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(256)

    def preprocess(self, requests):
        bodies = [request.get("data") or request.get("body") or "" for request in requests]
        texts = [body if isinstance(body, str) else body.decode() for body in bodies]
        return torch.tensor([encoding.ids for encoding in self.tokenizer.encode_batch(texts)])
