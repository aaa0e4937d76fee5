"""The reporter with an async `execute`, and an `initialize` that calls PinnedModel's."""

import reporter

from servepin_triton import PinnedModel


class TritonPythonModel(reporter.TritonPythonModel):
    def initialize(self, args):
        PinnedModel.initialize(self, args)
        super().initialize(args)

    async def execute(self, requests):
        return super().execute(requests)
