import os

import measured
from ray import serve


@serve.deployment(num_replicas=int(os.environ["REPLICAS"]), ray_actor_options={"num_cpus": 1})
class Model:
    def __init__(self):
        self.serve = measured.load()

    async def __call__(self, request):
        return self.serve()


app = Model.bind()
