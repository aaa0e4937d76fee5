import pytest

from servepin import read_machine
from tests.support.machines import write_machine


@pytest.fixture(scope="session")
def topology(tmp_path_factory):
    """The machine of the samples in samples.py."""
    folder = write_machine(tmp_path_factory.mktemp("machine"), nodes=2, cores=4, smt=2)
    return read_machine(folder).topology


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    import onnx

    path = tmp_path_factory.mktemp("model") / "model.onnx"
    text = """
        <ir_version: 8, opset_import: ["" : 17]>
        cube (float[512, 512] x) => (float[512, 512] y) { s = MatMul(x, x) y = MatMul(s, x) }
    """
    onnx.save(onnx.parser.parse_model(text), path)
    return path
