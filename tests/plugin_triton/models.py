"""Small models in each format, and the folders that hold them."""

import shutil
import sys
from pathlib import Path

import numpy as np

from harness.triton import DROP_IN

TABLE = np.random.default_rng(0).standard_normal((10, 4), dtype=np.float32)
# Each model looks `ids` up in TABLE and scales the rows. `seen` is the size of the batch it got.
TENSORS = """
input { name: "ids" data_type: TYPE_INT64 dims: [-1] }
input { name: "scale" data_type: TYPE_FP32 dims: [1] }
output { name: "rows" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "seen" data_type: TYPE_INT64 dims: [1] }
"""
SCRIPTS = Path(__file__).with_name("scripts")
X_TO_Y = """
input { name: "x" data_type: TYPE_FP32 dims: [1] }
output { name: "y" data_type: TYPE_FP32 dims: [1] }
"""
REPORTER_TENSORS = """
input { name: "x" data_type: TYPE_FP32 dims: [1] }
output { name: "report" data_type: TYPE_STRING dims: [1] }
"""


def openvino():
    sys.modules.setdefault("openvino.tools.ovc", None)  # its import sends telemetry
    import openvino

    return openvino


def write_onnx(file, **saving):
    import onnx

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        lookup (int64[N, L] ids, float[N] scale) => (float[N, L, 4] rows, int64[N] seen) {
            axes = Constant <value = int64[2] {1, 2}> ()
            wide = Unsqueeze(scale, axes)
            found = Gather(table, ids)
            rows = Mul(found, wide)
            size = Shape(scale)
            seen = Expand(size, size)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    onnx.save(model, file, **saving)
    return file


def write_openvino(file, onnx_file):
    openvino().save_model(openvino().Core().read_model(onnx_file), file, compress_to_fp16=False)
    return file


def build_torch_model():
    import torch

    class Lookup(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Parameter(torch.from_numpy(TABLE))

        def forward(self, scale, ids):
            rows = torch.nn.functional.embedding(ids, self.table) * scale.reshape(-1, 1, 1)
            return {"rows": rows, "seen": torch.full([ids.shape[0]], ids.shape[0])}

    return Lookup()


def write_pt2(file, is_compiled=False, device="cpu"):
    import torch

    inputs = {"scale": torch.ones(2), "ids": torch.ones(2, 3, dtype=torch.int64)}
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    rows, tokens = torch.export.Dim("rows"), torch.export.Dim("tokens", max=512)
    shapes = {"scale": [rows], "ids": [rows, tokens]}
    program = torch.export.export(build_torch_model().to(device), (), inputs, dynamic_shapes=shapes)
    if is_compiled:
        torch._inductor.aoti_compile_and_package(program, package_path=str(file))
    else:
        torch.export.save(program, file)
    return file


def write_torchscript(file):
    import torch

    torch.jit.script(build_torch_model()).save(file)
    return file


def group(count=1, policy=None, kind="CPU"):
    named = f'host_policy: "{policy}"' if policy else ""
    return f"instance_group [{{ count: {count} kind: KIND_{kind} {named} }}]\n"


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


def write_model(repository, name, config, *, file=None, script=None, beside=(), backend="python"):
    """A model folder. Its model.py is `script` from scripts/, or the drop-in beside `file`.

    `beside` names further scripts, which model.py can import.
    """
    version = repository / name / "1"
    version.mkdir(parents=True)
    stated = f'backend: "{backend}"\n' if backend else ""
    (version.parent / "config.pbtxt").write_text(stated + config)
    if script or file:
        shutil.copy(SCRIPTS / f"{script}.py" if script else DROP_IN, version / "model.py")
    for part in file.parent.iterdir() if file else ():
        shutil.copy(part, version)
    for module in beside:
        shutil.copy(SCRIPTS / f"{module}.py", version)
    return version.parent


# One config, which names a policy that no flag defines, in the forms that editors save.
CLEAN_CONFIG = f'# größe\nbackend: "python"\n{REPORTER_TENSORS}{group(1, "nowhere")}'
SAVED_CONFIGS = {
    "crlf": CLEAN_CONFIG.replace("\n", "\r\n").encode(),
    "cp1252": (CLEAN_CONFIG + parameter("label", "é")).encode("cp1252"),
    "spaced": CLEAN_CONFIG.replace(": ", "\t:  ").replace('"', "'").replace("\n", " \n\n").encode(),
    "cr": CLEAN_CONFIG.replace("\n", "\r").encode(),
    "bom": CLEAN_CONFIG.encode("utf-8-sig"),
    "utf16": CLEAN_CONFIG.encode("utf-16"),
    "utf16-unmarked": CLEAN_CONFIG.encode("utf-16-le"),
}
