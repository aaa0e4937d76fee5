"""Real TorchServe, with a handler on PinnedHandler, and for the peers the same on BaseHandler."""

import contextlib
import os
from pathlib import Path

from benchmarks.serving import models
from harness.torchserve import BIN, TorchServe, pack
from servepin._bench.load.endpoints import HttpEndpoint, HttpRequest

_TAKES_TEXT = models.Model("minilm")


def archive(store, model, pinned):
    """The name of the model's archive in `store`, which is packed if it is not there."""
    name = f"{model}-{'pinned' if pinned else 'stock'}"
    if not (store / f"{name}.mar").exists():
        weights = model.exported("pt2")
        flags, source = ["--serialized-file", weights], Path(__file__).with_stem("tensor_handler")
        if model == _TAKES_TEXT:
            flags += ["--extra-files", weights.with_name("tokenizer.json")]
            source = models.EXAMPLE / "handler.py"
        handler = source.read_text()
        if not pinned:
            flags += ["--extra-files", Path(__file__).with_stem("exported_handler")]
            handler = handler.replace("servepin_torchserve", "exported_handler")
            handler = handler.replace("PinnedHandler", "ExportedHandler")
        pack(store, name, handler, flags=flags)
    return name


@contextlib.contextmanager
def deploy(server, setting, model, names, folder, prefix):
    packed = archive(folder.parent, model, setting.servepin)
    env, properties = setting.environment(folder / "ledger"), {}
    if setting.native:
        properties["cpu_launcher_enable"] = "true"
        env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    bodies = [text.encode() for text in models.PASSAGES]
    if model != _TAKES_TEXT:
        bodies = [tensor.tobytes() for tensor in models.inputs(model)]
    requests = [HttpRequest(body) for body in bodies]
    with TorchServe(folder.parent, env=env, properties=properties, prefix=prefix) as torchserve:
        pids = [pid for name in names for pid in torchserve.register(packed, setting.workers, name)]
        assert not setting.native or "run_cpu is not available" not in torchserve.log()
        base = f"http://127.0.0.1:{torchserve.port}/predictions"
        yield [HttpEndpoint(f"{base}/{name}", requests) for name in names], pids
