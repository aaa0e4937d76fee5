"""Real Triton with model.pt2: the drop-in model.py, with servepin disabled for the peers."""

import contextlib
import json
import shutil

from benchmarks.serving import models
from benchmarks.serving.settings import equal_shares
from harness.triton import DROP_IN, running_triton
from servepin._bench.load.endpoints import HttpEndpoint, HttpRequest

_OUTPUT_WIDTHS = {"minilm": 384, "resnet50": 1000}


def write_model(folder, model, host_policies):
    """A model's folder, with one instance for each of these policies. "" is no policy."""
    (folder / "1").mkdir(parents=True)
    shutil.copy(DROP_IN, folder / "1")
    (folder / "1/model.pt2").symlink_to(model.exported("pt2"))
    dtype, shape = models.INPUTS[model.name]
    lines = [
        'backend: "python"',
        f'input {{ name: "INPUT__0" data_type: TYPE_{dtype.upper()} dims: {list(shape)} }}',
        'output { name: "OUTPUT__0" data_type: TYPE_FP32',
        f"         dims: [1, {_OUTPUT_WIDTHS[model.name]}] }}",
    ]
    for policy in host_policies:
        named = f'host_policy: "{policy}" ' if policy else ""
        lines.append(f"instance_group {{ kind: KIND_CPU count: 1 {named}}}")
    (folder / "config.pbtxt").write_text("\n".join(lines))


def _request(tensor):
    described = {"name": "INPUT__0", "shape": tensor.shape, "datatype": tensor.dtype.name.upper()}
    described["parameters"] = {"binary_data_size": tensor.nbytes}
    head = json.dumps({"inputs": [described], "parameters": {"binary_data_output": True}}).encode()
    return HttpRequest(head + tensor.tobytes(), {"Inference-Header-Content-Length": str(len(head))})


@contextlib.contextmanager
def deploy(server, setting, model, names, folder, prefix):
    policies, flags = [""] * setting.workers, []
    if setting.native:
        policies = [f"share{index}" for index in range(setting.workers)]
        flags = [
            f"--host-policy={policy},cpu-cores={','.join(f'{cpu}-{cpu}' for cpu in cpus)}"
            for policy, cpus in zip(policies, equal_shares(setting.workers))
        ]
    for name in names:
        write_model(folder / "models" / name, model, policies)
    requests = [_request(tensor) for tensor in models.inputs(model)]
    env = setting.environment(folder / "ledger")
    with running_triton(folder / "models", *flags, env=env, prefix=prefix) as triton:
        urls = (f"http://{triton.http}/v2/models/{name}/infer" for name in names)
        pids = [pid for name in names for pid in triton.stubs(name)]
        yield [HttpEndpoint(url, requests) for url in urls], pids
