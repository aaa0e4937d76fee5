"""`.pt2` archives on a real GPU, through the drop-in's loader and TorchServe's. No server runs."""

import importlib
from types import SimpleNamespace

import pytest

from harness.processes import thread_masks
from tests.plugin_triton import models
from tests.support.remote import remote_python

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", params=["exported", "aoti"])
def model_file(request, tmp_path_factory):
    """The exported model is written on the CPU, and so has to be moved as it loads."""
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    path, is_compiled = tmp_path_factory.mktemp("gpu") / "model.pt2", request.param == "aoti"
    return models.write_pt2(path, is_compiled, device="cuda" if is_compiled else "cpu")


def serve_with_drop_in(path):
    import numpy as np
    import torch

    import servepin
    from servepin_triton.worker.drop_in.formats.pt2 import Pt2
    from servepin_triton.worker.drop_in.tensors import complete

    config = {"input": [], "output": [], "max_batch_size": 0}
    complete(config, lambda: Pt2.signature(path))
    worker = servepin.join("m", gpu="0")
    model = Pt2(path, SimpleNamespace(config=config, gpu="0"), worker)
    with worker.request():
        rows, _ = model.run({"ids": np.array([[7, 7]]), "scale": np.ones(1, "float32")})
    return rows.ravel().tolist(), torch.cuda.max_memory_allocated(), worker.placement.as_json()


def serve_with_pinned_handler(path):
    import torch

    handler = importlib.import_module("servepin_torchserve").PinnedHandler()
    properties = {"model_dir": str(path.parent), "gpu_id": 0}
    manifest = {"model": {"serializedFile": path.name}}
    handler.initialize(SimpleNamespace(system_properties=properties, manifest=manifest))
    inputs = {"ids": torch.tensor([[7, 7]]), "scale": torch.ones(1)}
    rows = handler.model(**{name: each.to(handler.device) for name, each in inputs.items()})["rows"]
    placement = handler.servepin_worker.placement.as_json()
    return rows.ravel().tolist(), torch.cuda.max_memory_allocated(), placement


@pytest.mark.parametrize("serve", [serve_with_drop_in, serve_with_pinned_handler])
def test_gpu_worker_serves_and_takes_no_cores(model_file, serve):
    with remote_python() as cpu_worker, remote_python() as gpu_worker:
        cpu_masks = thread_masks(cpu_worker.join("cpu").pid)
        rows, gpu_bytes, placement = gpu_worker(serve, model_file)
        assert rows == pytest.approx(models.TABLE[7].tolist() * 2)
        assert gpu_bytes > 0
        assert not placement["pinned"]
        assert placement["threads"] <= 4
        cpu_worker(lambda: importlib.import_module("tests.support.steps").serve())
        assert thread_masks(cpu_worker.pid) == cpu_masks
