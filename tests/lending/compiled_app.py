"""A WSGI application with compiled models, which knows nothing of servepin."""

import json
import os

import torch


class WithGraphBreak(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(256, 256), torch.nn.Linear(256, 256)

    def forward(self, values):
        values = self.first(values)
        torch._dynamo.graph_break()
        return self.second(values)


def layers():
    return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU())


def function(values):
    return inner(values).relu()


torch.manual_seed(0)
torch.set_grad_enabled(False)
INPUT, BACKEND = torch.randn(256, 256), os.environ.get("BACKEND", "eager")
inner, whole, broken, in_place = layers(), layers(), WithGraphBreak(), layers()
EXPECTED = [each(INPUT) for each in (function, whole, broken, in_place)]
in_place.compile(backend="eager")
MODELS = [
    torch.compile(backend="eager")(function),
    torch.compile(whole, backend=BACKEND, fullgraph=True),
    torch.compile(broken, backend="eager"),
    in_place,
]


def all_answer_as_eager():
    with torch.no_grad():
        answers = [model(INPUT) for model in MODELS]
    return all(torch.allclose(a, e, atol=1e-4) for a, e in zip(answers, EXPECTED))


all_answer_as_eager()
torch.compiler.set_stance("fail_on_recompile")


def app(_, start_response):
    answer = {
        "pid": os.getpid(),
        "right": all_answer_as_eager(),
        "threads": torch.get_num_threads(),
    }
    start_response("200 OK", [])
    return [json.dumps(answer).encode()]
