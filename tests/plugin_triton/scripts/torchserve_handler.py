"""A TorchServe handler, for a worker of another server in the same ledger."""

from servepin_torchserve import PinnedHandler


class Handler(PinnedHandler):
    def initialize(self, context):
        self.initialized = True

    def handle(self, data, context):
        return [{} for _ in data]
