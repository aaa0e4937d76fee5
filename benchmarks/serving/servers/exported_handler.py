"""What a TorchServe user without servepin writes to serve a .pt2 archive."""

from pathlib import Path

import torch
from ts.torch_handler.base_handler import BaseHandler


class ExportedHandler(BaseHandler):
    def initialize(self, context):
        self.manifest, self.device = context.manifest, torch.device("cpu")
        model_directory = Path(context.system_properties["model_dir"])
        path = model_directory / self.manifest["model"]["serializedFile"]
        self.model = torch.export.load(path).module()
        self.initialized = True
