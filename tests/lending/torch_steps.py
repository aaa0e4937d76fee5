"""Steps of the torch tests that run inside a remote Python."""

import copy
import io
import os
import pickle
import signal
import tempfile
import threading
import warnings

import torch

from servepin.torch_files import load_pt2
from tests.support.steps import Kept

warnings.simplefilter("ignore")
LAYERS = 8


@torch.library.custom_op("tests::probe", mutates_args=())
def probe(values: torch.Tensor) -> torch.Tensor:
    """An operator that notes the width it runs at, and runs what the test wants at that layer."""
    Kept.widths.append(torch.get_num_threads())
    Kept.at_layer.get(len(Kept.widths), int)()
    return values.clone()


probe.register_fake(torch.empty_like)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(512, 512) for _ in range(LAYERS))

    def forward(self, values, scale: float = 1.0):
        for layer in self.layers:
            values = torch.ops.tests.probe(layer(values))
        return values * scale


def load(kind):
    Kept.widths, Kept.at_layer = [], {}
    torch.manual_seed(0)
    model, Kept.input = Model().eval().requires_grad_(False), torch.randn(512, 512)
    Kept.expected = model(Kept.input)
    Kept.model = {
        "eager": lambda: model,
        "scripted": lambda: torch.jit.script(model),
        "frozen": lambda: torch.jit.freeze(torch.jit.trace(model, Kept.input)).forward,
        "exported": lambda: torch.export.export(model, (Kept.input,)).module(),
        "pt2": lambda: export_and_load(model),
    }[kind]()
    for _ in range(2):  # TorchScript's first calls have no checkpoints
        Kept.model(Kept.input)


def export_and_load(model):
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        torch.export.save(torch.export.export(model, (Kept.input,)), file.name)
        return load_pt2(file.name).module


def infer(at_layer=None):
    """The width at each layer of one request."""
    Kept.widths, Kept.at_layer = [], at_layer or {}
    with Kept.worker.request():
        answer = Kept.model(Kept.input)
    assert torch.allclose(answer, Kept.expected, atol=1e-5)
    return Kept.widths


def infer_with_a_stop(layer, fifo):
    """One request that stops at a layer, from when the test opens the pipe until it closes it."""

    def stop():
        with open(fifo) as pipe:
            pipe.read()
        threading.Event().wait(0.01)  # past the hold, and past the time of the next look

    return infer({layer: stop})


def infer_with_a_deadline():
    """A handler raises at the first checkpoint after the second layer."""

    def deadline(*_):
        raise TimeoutError("my deadline")

    def look(team):
        del loans.look
        signal.raise_signal(signal.SIGALRM)

    def interrupt_the_next_look():
        threading.Event().wait(0.01)
        loans.look = look

    signal.signal(signal.SIGALRM, deadline)
    loans = Kept.worker.requests.loans
    try:
        return infer({2: interrupt_the_next_look})
    except TimeoutError as error:
        return str(error)


def native_threads():
    pythons = {thread.native_id for thread in threading.enumerate()}
    return set(map(int, os.listdir("/proc/self/task"))) - pythons


def copies_are_as_without_servepin(kind):
    """Save, copy and trace the model after it has served, and run what comes out."""
    model, saved = Kept.model, io.BytesIO()
    if kind == "scripted":
        torch.jit.save(model, saved)
        copies, text = [torch.jit.load(io.BytesIO(saved.getvalue()))], str(model.inlined_graph)
    elif kind in ("exported", "pt2"):
        program = torch.export.export(model, (Kept.input,))
        copies, text = [program.module()], model.code + str(program)
    else:
        saved.write(pickle.dumps(model))
        graph = torch.fx.symbolic_trace(model)
        copies, text = [pickle.loads(saved.getvalue()), graph], graph.code
    if hasattr(torch.jit, "trace"):
        if kind == "eager":
            copies.append(torch.jit.script(model))
        with Kept.worker.request():
            copies.append(torch.jit.trace(model, Kept.input))
        text += str(copies[-1].inlined_graph)
    return (
        "servepin::" not in text
        and "_servepin" not in text
        and b"_servepin" not in saved.getvalue()
        and all(
            torch.allclose(each(Kept.input), Kept.expected, atol=1e-5)
            for each in (*copies, copy.deepcopy(model))
        )
    )


def call_with_keywords():
    with Kept.worker.request():
        doubled = Kept.model(scale=2.0, values=Kept.input)
        try:
            Kept.model(Kept.input, size=1)
        except RuntimeError as error:
            return torch.allclose(doubled, 2 * Kept.expected, atol=1e-5), "size" in str(error)


def break_graph_copies():
    del torch._C._create_function_from_graph
