"""The steps by which OVMS loads a classic model, taken with the real OpenVINO runtime.

It shares no logic with the plugin. Each argument is a config.json with one model, and each gives
a line of JSON: the error, or the thread and stream counts that OpenVINO reports.
"""

import json
import re
import sys
from pathlib import Path

from servepin_ovms.models.runtime import load_openvino

openvino = load_openvino()
RENAMED = {"CPU_THROUGHPUT_STREAMS": "NUM_STREAMS", "CPU_THREADS_NUM": "INFERENCE_NUM_THREADS"}


def properties_of(core, config):
    device, passed = config["target_device"], {}
    for key, value in config.get("plugin_config", {}).items():
        name = key if key == "CPU_THREADS_NUM" and type(value) is not str else RENAMED.get(key, key)
        passed[name] = str(value) if name == "NUM_STREAMS" else value
    plugins = re.split("[:,]", re.sub(r"\(.*?\)", "", device))
    listed = {key for each in plugins for key in core.get_property(each, "SUPPORTED_PROPERTIES")}
    if unlisted := set(passed) - listed - {"ENABLE_MMAP"}:
        raise ValueError(f"{unlisted} not found in supported config keys")
    if not {"NUM_STREAMS", "PERFORMANCE_HINT"} & set(passed):
        passed["PERFORMANCE_HINT"] = "LATENCY"
    return passed


def reshape(model, shape, folder):
    if isinstance(shape, str):
        if shape != "auto" and len(model.inputs) > 1:
            raise ValueError("an anonymous fixed shape is not allowed")
        shape = dict.fromkeys([port.any_name for port in model.inputs], shape)
    elif (file := folder / "mapping_config.json").exists():
        mapped = json.loads(file.read_text())["inputs"]
        if set(shape) & set(mapped):
            raise ValueError("a shape uses the real name of a mapped input")
        real = {new: own for own, new in mapped.items()}
        shape = {real.get(name, name): text for name, text in shape.items()}
    for name in shape:
        model.input(name)
    fixed = {name: text for name, text in shape.items() if text != "auto"}
    model.reshape({n: openvino.PartialShape(t[1:-1].replace(":", "..")) for n, t in fixed.items()})


def load(core, config):
    folder = Path(config["base_path"], "1")
    (file,) = [*folder.glob("*.xml"), *folder.glob("*.onnx")]
    passed, model = properties_of(core, config), core.read_model(file)
    reshape(model, config.get("shape", {}), folder)
    compiled = core.compile_model(model, config["target_device"], passed)
    compiled.create_infer_request()
    if config["target_device"] != "CPU":
        return {}
    counts = {"threads": "INFERENCE_NUM_THREADS", "streams": "NUM_STREAMS"}
    return {name: int(str(compiled.get_property(key))) for name, key in counts.items()}


if __name__ == "__main__":
    core = openvino.Core()
    for path in sys.argv[1:]:
        (entry,) = json.loads(Path(path).read_text())["model_config_list"]
        try:
            result = load(core, entry["config"])
        except (RuntimeError, ValueError) as error:
            result = {"error": str(error)[-300:]}
        print(json.dumps(result), flush=True)
