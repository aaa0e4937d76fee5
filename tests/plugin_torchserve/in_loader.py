"""Handlers in TorchServe's own model loader, with no frontend: `in_loader.py SCENARIOS [FOLDER…]`.

It prints one line of JSON. A process of its own keeps torch and the placement out of pytest's.
"""

import asyncio
import contextlib
import functools
import importlib
import json
import logging
import multiprocessing
import os
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

sys.modules["openvino"] = None  # BaseHandler would import it, and with it its telemetry
sys.path.append(str(Path(__file__).with_name("handlers")))

import torch  # noqa: E402
from ts import model_loader  # noqa: E402
from ts.context import RequestProcessor  # noqa: E402
from ts.torch_handler import base_handler  # noqa: E402

import servepin  # noqa: E402
from servepin_torchserve import PinnedHandler  # noqa: E402
from servepin_torchserve.worker.loader import wrap_loader  # noqa: E402

ON_CPU_1 = {"servepin": {"cpus": 1}}


def seen():
    return [sorted(os.sched_getaffinity(0)), torch.get_num_threads()]


class Other(base_handler.BaseHandler):
    def initialize(self, context):
        self.at_load = seen()

    def handle(self, data, context):
        return [self.at_load]


class First(PinnedHandler, Other):
    pass


class Last(Other, PinnedHandler):
    pass


class Middle(PinnedHandler):
    pass


class Deep(Middle, Other):
    def __init__(self):
        pass


class Async(Other, PinnedHandler):
    async def handle(self, data, context):
        return [self.at_load]


class Decorated(Async):
    def handle(self, data, context):
        return super().handle(data, context)


class Greedy(First):
    def initialize(self, context):
        torch.set_num_threads(64)
        super().initialize(context)


class Onnx(PinnedHandler):
    def handle(self, data, context):
        result = self.model.run(None, {"x": torch.ones(1).numpy()})[0].tolist()
        return [[result, self.model.get_session_options().intra_op_num_threads]]


class Mixin(base_handler.BaseHandler):
    def initialize(self, context):
        assert "modelFile" not in context.manifest["model"]
        super().initialize(context)
        self.model.eval()

    def handle(self, data, context):
        return [self.inference(torch.tensor([-1.0, 2.0])).tolist(), sorted(self.manifest["model"])]


class MixinFirst(Mixin, PinnedHandler):
    pass


class MixinLast(PinnedHandler, Mixin):
    pass


class Failing(Other):
    def handle(self, data, context):
        raise KeyError("the handler's own")


def predict(data, context):
    return data and [seen()]


def model_folder(config, **model):
    folder = Path(tempfile.mkdtemp(dir="."))
    (folder / "MAR-INF").mkdir()
    (folder / "c.yaml").write_text(json.dumps(config))
    manifest = {"model": {"configFile": "c.yaml", **model}}
    (folder / "MAR-INF/MANIFEST.json").write_text(json.dumps(manifest))
    return str(folder.absolute())


def attempt(handler, config=ON_CPU_1, *, data=(), header=None, model=None, **load_options):
    """Load a handler class or function, and make one request."""
    module = sys.modules["under_test"] = types.ModuleType("__main__")
    module.thing = handler
    name = "under_test" if isinstance(handler, type) else "under_test:thing"
    result = {"requests": 0}
    try:
        folder = model_folder(config, **(model or {}))
        service = model_loader.TsModelLoader().load("m", folder, name, **load_options)
        service.context.request_processor = [RequestProcessor(header or {})]
        entry = getattr(service, "_entry_point", None) or service.renamed_entry_point
        with counting_requests(result):
            answer = entry(list(data), service.context)
            result["answer"] = asyncio.run(answer) if asyncio.iscoroutine(answer) else answer
    except (servepin.ServepinError, KeyError) as error:
        result["error"] = str(error)
    if worker := servepin.current_worker():
        result.update(name=worker.name, pinned=worker.placement.pinned)
        result["findings"] = list(map(str, worker.findings))
        worker.leave()
    return result


@contextlib.contextmanager
def counting_requests(result):
    if (worker := servepin.current_worker()) is None:
        yield
        return
    with mock.patch.object(worker, "request", wraps=worker.request) as request:
        yield
    result["requests"] = request.call_count


@functools.cache
def onnx_model():
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    return {"serializedFile": os.path.abspath("m.onnx")}


def pinned_handler():
    """PinnedHandler in a worker that was not started by `servepin run`."""
    results = {cls.__name__: attempt(cls) for cls in (First, Last, Deep, Async, Decorated, Greedy)}
    results["spelling"] = attempt(First, {"Servepin": {" CPUS ": [1], "lend": False}})
    with mock.patch("torch.version.cuda", None):
        results["cpu build"] = attempt(First, {}, gpu_id=0)
    with mock.patch("torch.version.cuda", "12.0"):
        results["gpu"] = attempt(First, {}, gpu_id=0)
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="-1"):
            results["hidden gpu"] = attempt(First, {}, gpu_id=0)
    results["faults"] = attempt(First, {"servepin": {"coers": 1, "cores": "x", "allocator": "mi"}})
    results["scalar"] = attempt(First, {"servepin": True})
    results["misplaced"] = attempt(First, {"servepin": None, "cores": 1})
    results["not preloaded"] = attempt(First, {"servepin": {"allocator": "jemalloc"}})
    results["strict"] = attempt(First, {"servepin": {"strict": True, "cpus": 4000}})
    results["onnx"] = attempt(Onnx, {"servepin": {"cores": 1}}, model=onnx_model())
    with mock.patch.dict(os.environ, SERVEPIN_DISABLE="1"):
        results["disabled"] = attempt(First)

    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), "m.pt2")
    for cls in (MixinFirst, MixinLast):
        results[cls.__name__] = attempt(cls, model={"serializedFile": os.path.abspath("m.pt2")})
    with mock.patch.dict(vars(torch.jit)):
        vars(torch.jit).pop("load", None)
        results["no TorchScript"] = attempt(MixinFirst, model={"serializedFile": "m.pt"})

    def record_initialize(handler, context):
        results["is base replaced"] = base_handler.BaseHandler.initialize is not record_initialize
        handler.model, handler.manifest = torch.nn.ReLU(), context.manifest

    with mock.patch.object(base_handler.BaseHandler, "initialize", record_initialize):
        attempt(MixinFirst, model={"serializedFile": "m.onnx"})

    stock = base_handler.setup_ort_session
    with mock.patch.object(base_handler, "setup_ort_session", lambda a, b, c=0: stock(a, b)):
        results["changed setup_ort_session"] = attempt(Onnx, model=onnx_model())
    with mock.patch.dict(vars(base_handler)):
        del base_handler.setup_ort_session
        results["no setup_ort_session"] = attempt(First)
    cache = mock.Mock(spec=["set_request_ids"])
    results["no add_metric"] = attempt(First, metrics_cache=cache)
    return results


def wrap_other_loader(has_load):
    load = (lambda self, request: None) if has_load else None
    loader = type("TsModelLoader", (), {"load": load} if load else {})
    with mock.patch.object(logging.getLogger("servepin"), "handle") as log:
        wrap_loader(types.SimpleNamespace(TsModelLoader=loader))
    warnings = [call.args[0].getMessage() for call in log.call_args_list]
    return {"untouched": getattr(loader, "load", None) is load, "findings": warnings}


def any_handler():
    """Handlers in the wrapped loader, as under `servepin run`."""
    # A process gives each warning once, so each of these two has its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        results = dict(zip(["no load", "changed load"], pool.map(wrap_other_loader, [0, 1], 1)))

    wrap_loader(model_loader)
    results["class"] = attempt(Other)
    results["function"] = attempt(predict, data=[1])
    results["pinned"], results["pinned async"] = attempt(First), attempt(Async)
    results["failing"] = attempt(Failing)
    results["envelope"] = attempt(Other, data=[{"body": {"instances": [1]}}], envelope="json")
    results["describe"] = attempt(First, header={"describe": "True"})

    class Renamed(model_loader.Service):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.renamed_entry_point = vars(self).pop("_entry_point")

    with mock.patch.object(model_loader, "Service", Renamed):
        results["no _entry_point"] = attempt(Other)
    return results


def loads(folder):
    try:
        model_loader.TsModelLoader().load("m", folder, "plain_class.py")
    except Exception:
        return False
    return True


if __name__ == "__main__":
    if sys.argv[1] == "loads":
        importlib.import_module("plain_class")  # so that only a model's own files can be at fault
        print(json.dumps([loads(folder) for folder in sys.argv[2:]]))
    else:
        print(json.dumps({"pinned handler": pinned_handler(), "any handler": any_handler()}))
