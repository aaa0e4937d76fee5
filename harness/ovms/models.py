"""Invented models: hand-written IRs with sparse weights, and tiny ones that really run."""

import math
from pathlib import Path

import numpy

from servepin_ovms.models.runtime import load_openvino

MIB, GIB = 1 << 20, 1 << 30
BITS = {"f32": 32, "f16": 16, "i64": 64, "u8": 8, "u4": 4}
PHI2_LOG = (
    "[2024-02-13 10:15:01.100][1][modelmanager][debug][ov_utils.hpp:54] "
    "Logging OpenVINO Core plugin: GPU; plugin configuration\n"
    "[2024-02-13 10:15:01.102][1][modelmanager][debug][ov_utils.hpp:89] "
    "OpenVINO Core plugin: GPU; plugin configuration: { AVAILABLE_DEVICES: 0, CACHE_DIR: , "
    "DEVICE_GOPS: {f16:0,f32:19660.8}, DEVICE_TYPE: discrete, "
    "FULL_DEVICE_NAME: Intel(R) Arc(TM) A770 Graphics (dGPU), "
    "GPU_DEVICE_TOTAL_MEM_SIZE: 255012864, GPU_MEMORY_STATISTICS: , NUM_STREAMS: 1 }\n"
)
LLM_GRAPH = """
node: {
  calculator: "HttpLLMCalculator"
  input_stream_info: { tag_index: 'LOOPBACK:0', back_edge: true }
  node_options: {
    [type.googleapis.com / mediapipe.LLMCalculatorOptions]: {
      models_path: "./",  # cache_size: 99 }
      %s
    }
  }
}
"""


def weight(element_type, *shape, name="w", offset=None, through=("MatMul",)):
    return name, element_type, shape, offset, through


def sized(mib):
    """An f16 weight of that many MiB."""
    return weight("f16", mib, MIB // 2)


def write_ir(xml, *weights, states=0, input_shape="1,8"):
    """`states` are phi-2's: 32 heads of 80."""
    layers = [f'<layer id="x" name="x" type="Parameter"><data shape="{input_shape}"/></layer>']
    edges, end = [], 0
    for index, (name, element_type, shape, offset, through) in enumerate(weights):
        size = math.ceil(math.prod(shape) * BITS[element_type] / 8)
        start = end if offset is None else offset
        end = max(end, start + size)
        layers.append(
            f'<layer id="{index}.0" name="{name}" type="Const"><data element_type="{element_type}" '
            f'shape="{", ".join(map(str, shape))}" offset="{start}" size="{size}"/></layer>'
        )
        for step, operation in enumerate(through, 1):
            layers.append(f'<layer id="{index}.{step}" name="op" type="{operation}"/>')
            edges.append(f'<edge from-layer="{index}.{step - 1}" to-layer="{index}.{step}"/>')
    layers += ['<layer type="ReadValue"><data variable_shape="?,32,?,80"/></layer>'] * states
    xml = Path(xml)
    xml.parent.mkdir(parents=True, exist_ok=True)
    body = "\n".join(["<layers>", *layers, "</layers>", "<edges>", *edges, "</edges>"])
    xml.write_text(f'<?xml version="1.0"?>\n<net name="m" version="11">\n{body}\n</net>\n')
    with xml.with_suffix(".bin").open("wb") as file:
        file.truncate(end)
    return xml


def write_phi2(repository):
    """All of phi-2's large weights, 5.2 GiB in f16."""
    weights = [weight("f16", 51200, 2560, name="model.embed_tokens.weight", through=["Gather"])]
    block = [(2560, 2560)] * 4 + [(10240, 2560), (2560, 10240)]
    weights += [weight("f16", *shape) for shape in block * 32]
    weights.append(weight("f16", 51200, 2560, name="lm_head.weight"))
    return write_ir(repository / "phi-2/1/openvino_model.xml", *weights, states=64)


def write_export(folder, mib=1024):
    """An LLM as optimum-intel exports it, without a graph."""
    write_ir(folder / "openvino_model.xml", sized(mib), states=64, input_shape="?,?")
    write_ir(folder / "openvino_tokenizer.xml", sized(1))
    (folder / "config.json").write_text('{"architectures": ["PhiForCausalLM"]}')


def write_llm(folder, options, mib=1024):
    write_export(folder, mib)
    (folder / "graph.pbtxt").write_text(LLM_GRAPH % options)


def write_diffusion(folder, options=None):
    """A text encoder of 200 MiB, a denoiser of 1600 and a VAE of 150. `options` add a graph."""
    parts = {"text_encoder": 200, "unet": 1600, "vae_encoder": 50, "vae_decoder": 100}
    for name, mib in parts.items():
        write_ir(folder / name / "openvino_model.xml", *[sized(50)] * (mib // 50))
    write_ir(folder / "tokenizer/openvino_tokenizer.xml", sized(1))
    (folder / "model_index.json").write_text('{"_class_name": "StableDiffusionPipeline"}')
    if options is not None:
        (folder / "graph.pbtxt").write_text(LLM_GRAPH.replace("LLM", "ImageGen") % options)


def write_tiny(xml, shape=(1, 8)):
    """A product with an 8 x 8 matrix, which OpenVINO compiles and runs."""
    openvino = load_openvino()
    x = openvino.opset13.parameter(list(shape), numpy.float32, name="x")
    product = openvino.opset13.matmul(x, numpy.eye(8, dtype=numpy.float32), False, False)
    openvino.save_model(openvino.Model([product], [x]), xml)


def write_onnx(path, rows=8):
    from onnx import TensorProto, helper, numpy_helper, save

    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "table"], ["y"])],
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, rows])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 8])],
        [numpy_helper.from_array(numpy.ones((rows, 8), numpy.float32), "table")],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
