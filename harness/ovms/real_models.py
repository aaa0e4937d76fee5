"""Three public models as OpenVINO IRs, converted once into .cache/. Run as a module to convert."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "ovms-models"
SOURCES = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
}
PRECISIONS = ("f32", "f16")


def real_model(name, precision):
    """The model's folder, which holds `1/model.xml`."""
    if not all((CACHE / each / precision / each).is_dir() for each in SOURCES):
        subprocess.run([sys.executable, "-m", __name__], cwd=ROOT, check=True)
    return CACHE / name / precision / name


def _convert(name):
    import torch
    import transformers

    loader, source = SOURCES[name]
    network = getattr(transformers, loader).from_pretrained(source, attn_implementation="eager")
    network.config.use_cache = False

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, x):
            return self.network(x)[0]

    if name == "resnet50":
        example, shape = torch.zeros(1, 3, 224, 224), None
    else:
        example, shape = torch.ones(2, 16, dtype=torch.int64), [torch.export.Dim.DYNAMIC] * 2
    with torch.no_grad():
        program = torch.export.export(FirstOutput().eval(), (example,), dynamic_shapes=[shape])
    return openvino.convert_model(program)


if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None  # the converter then uses its silent stand-in
    import openvino

    for name in SOURCES:
        model = _convert(name)
        for precision in PRECISIONS:
            folder = CACHE / name / precision / name
            if not folder.is_dir():
                unfinished = folder.with_name(".unfinished")
                openvino.save_model(model, unfinished / "1/model.xml", precision == "f16")
                unfinished.rename(folder)
