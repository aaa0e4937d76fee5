import bentoml
import measured


@bentoml.service(workers=2)
class Model:
    def __init__(self):
        self.serve = measured.load()

    @bentoml.api
    def predict(self) -> dict:
        return self.serve()
