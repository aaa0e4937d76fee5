"""A model that knows nothing of servepin, and does nothing."""


class TritonPythonModel:
    def execute(self, requests):
        pass
