"""`check` beside the real OpenVINO runtime, on the same seeded configs."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

from harness.ovms.models import write_onnx, write_tiny
from servepin_ovms.config import properties
from servepin_ovms.config.devices import Target
from servepin_ovms.models.runtime import load_openvino

pytestmark = pytest.mark.slow

# For each setting: values that usually work, and values that usually do not.
KEYS = {
    "NUM_STREAMS": (["1", "2", "5", 2, " 2", "2x", "AUTO", "NUMA", "-1"], ["auto", "-3", True]),
    "INFERENCE_NUM_THREADS": (["0", "1", "2", "7", 1, "1.0", "+1"], ["-1", "all", True]),
    "PERFORMANCE_HINT": (["LATENCY", "THROUGHPUT", "LATENCY "], ["latency", "", 1]),
    "PERFORMANCE_HINT_NUM_REQUESTS": (["0", "1", 4], ["many"]),
    "ENABLE_CPU_PINNING": (["YES", "no", "true", False, "1"], [1, "y"]),
    "ENABLE_HYPER_THREADING": (["YES", "NO"], ["2"]),
    "INFERENCE_PRECISION_HINT": (
        ["f32", "FP32", "bf16", "f16", "dynamic"],
        ["fp32", "fp16", "F32", "i8"],
    ),
    "EXECUTION_MODE_HINT": (["ACCURACY", "PERFORMANCE"], ["accuracy"]),
    "SCHEDULING_CORE_TYPE": (["ANY_CORE", "PCORE_ONLY"], ["any"]),
}
ODD_KEYS = [
    {"CPU_THREADS_NUM": "1"},
    {"CPU_THREADS_NUM": 1},
    {"CPU_THROUGHPUT_STREAMS": "2"},
    {"ENABLE_MMAP": "NO"},
    {"AFFINITY": "NUMA"},
    {"num_streams": "1"},
    {"FULL_DEVICE_NAME": "x"},
]
DEVICES = ["CPU"] * 14 + ["AUTO:CPU", "HETERO:CPU", "MULTI:CPU", "AUTO", "cpu", "CPU.0"]
MODELS = ["ir"] * 4 + ["onnx", "mapped", "mapped", "two-inputs", "version-10", "version-7"]
SHAPES = [None] * 8 + [
    "(4,8)",
    "(1:4,8)",
    "(-1,8)",
    "(2,3,8)",
    "auto",
    {"x": "(2,8)"},
    {"image": "(2,8)"},
]


def write_models(repo):
    for name in ("ir", "mapped", "version-10", "version-7"):
        write_tiny(xml := repo / name / "1/m.xml")
        if name.startswith("version"):
            xml.write_text(xml.read_text().replace('version="11"', f'version="{name[8:]}"'))
    (repo / "mapped/1/mapping_config.json").write_text('{"inputs": {"x": "image"}}')
    write_onnx(repo / "onnx/1/m.onnx")
    openvino = load_openvino()
    x, y = (openvino.opset13.parameter([1, 8], numpy.float32, name=name) for name in "xy")
    model = openvino.Model([openvino.opset13.add(x, y)], [x, y])
    openvino.save_model(model, repo / "two-inputs/1/m.xml")


def random_entry(dice, repo):
    passed = dict(dice.choice(ODD_KEYS)) if dice.random() < 0.15 else {}
    for key in dice.sample(sorted(KEYS), dice.randint(0, 4)):
        passed[key] = dice.choice(KEYS[key][dice.random() < 0.08])
    entry = {"name": "m", "base_path": str(repo / dice.choice(MODELS)), "plugin_config": passed}
    entry["target_device"] = dice.choice(DEVICES)
    return entry | ({"shape": shape} if (shape := dice.choice(SHAPES)) else {})


@pytest.mark.parametrize(
    ("seed", "count"), [(17, 300), pytest.param(18, 3000, marks=pytest.mark.extended)]
)
def test_check_agrees_with_openvino(repo, check, write_config, two_cpus, tmp_path, seed, count):
    write_models(repo)
    dice = random.Random(seed)
    entries = [random_entry(dice, repo) for _ in range(count)]
    commands = [write_config(entry, path=f"{index}.json") for index, entry in enumerate(entries)]
    server = [*two_cpus, sys.executable, Path(__file__).with_name("openvino_server.py")]
    lines = subprocess.check_output([*server, *(flags[1] for flags in commands)], cwd=tmp_path)
    verdicts = [json.loads(line) for line in lines.splitlines()]
    assert len(verdicts) == count
    disagreements, compared = [], 0
    for entry, flags, real in zip(entries, commands, verdicts):
        ours = check(*flags, cores=2)
        agrees = ours.status == int("error" in real)
        if agrees and "threads" in real:
            counts = re.search(r"up to (\d+) threads?(?: in (\d+) stream)?", ours.checked)
            threads, streams = int(counts[1]), int(counts[2] or real["streams"])
            agrees = (threads, streams) == (real["threads"], real["streams"])
            compared += bool(counts[2])
        if not agrees:
            disagreements.append((entry, real, ours.problems, ours.checked))
    assert not disagreements, "\n".join(map(str, disagreements[:20]))
    assert min(compared, sum("error" in real for real in verdicts)) > count / 5


@pytest.mark.parametrize("device", ["CPU", "AUTO", "MULTI", "HETERO", "BATCH"])
def test_our_keys_are_those_of_openvino(device):
    listed = set(load_openvino().Core().get_property(device, "SUPPORTED_PROPERTIES"))
    writable = {key for key in listed if not properties.READ_ONLY.fullmatch(key)}
    assert properties.writable_keys(Target(device, ())) == writable | {"ENABLE_MMAP"}
