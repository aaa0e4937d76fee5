"""An XGBoost model on Ray Serve, with two replicas that are granted one CPU each."""

import os

import numpy
import xgboost
from ray import serve


@serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 1})
class Scorer:
    def __init__(self):
        # A real service would load its model here: xgboost.Booster(model_file=...).
        rows = numpy.random.default_rng(0).random((2000, 20))
        examples = xgboost.DMatrix(rows, label=rows[:, 0] + rows[:, 1] > 1)
        self.model = xgboost.train({"objective": "binary:logistic"}, examples, 20)

    async def __call__(self, request):
        rows = numpy.array((await request.json())["rows"])
        return {"scores": self.model.inplace_predict(rows).tolist(), "pid": os.getpid()}


app = Scorer.bind()
