"""A PinnedModel that cannot load."""

from servepin_triton import PinnedModel


class TritonPythonModel(PinnedModel):
    def initialize(self, args):
        raise ZeroDivisionError
