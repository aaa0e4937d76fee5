import pytest

from harness.ovms.measure import F32_CONFIG, estimate_and_peak, watched_generator
from harness.ovms.models import (
    GIB,
    MIB,
    PHI2_LOG,
    sized,
    weight,
    write_ir,
    write_llm,
    write_onnx,
    write_phi2,
)
from harness.ovms.real_models import PRECISIONS, SOURCES, real_model
from tests.support.machines import write_machine

DECOMPRESSED = ("Convert", "Subtract", "Multiply")


@pytest.mark.slow
def test_phi2_is_refused_from_the_log_in_little_memory(repo, tmp_path):
    write_phi2(repo)
    (tmp_path / "ovms.log").write_text(PHI2_LOG)
    flags = ["--device", "HETERO:GPU,CPU", "--device-limits", tmp_path / "ovms.log"]
    status, report, _, peak = watched_generator(repo, *flags, "-o", tmp_path / "config.json")
    assert (status, report["config"]) == (1, None)
    assert peak < 150e6  # the embedding alone has 262 MB
    assert not (tmp_path / "config.json").exists()
    found = {finding["code"]: finding for finding in report["findings"]}
    for fact in ("phi-2", "model.embed_tokens.weight", "262,144,000", "255,012,864"):
        assert fact in found["ovms-buffer-too-large"]["message"]
    assert "Resizable BAR" in found["ovms-driver-suspect"]["fix"]
    assert "upper bound" in found["ovms-limit-unchecked"]["message"]


def test_the_weights_are_not_opened(repo, generate, limits, monkeypatch):
    xml, opened, real_open = write_phi2(repo), [], open
    for name in ("builtins.open", "io.open"):
        monkeypatch.setattr(name, lambda f, *a, **k: opened.append(str(f)) or real_open(f, *a, **k))
    generate("--device", "GPU", *limits(GPU=(255012864,)))
    assert str(xml) in opened
    assert str(xml.with_suffix(".bin")) not in opened


def test_phi2_passes_on_a_healthy_card(repo, generate, limits):
    write_phi2(repo)
    flags = ["--device", "HETERO:GPU,CPU", "--cores", 8, *limits(GPU=(16225243136, 4294959104))]
    result = generate(*flags)
    assert (result.status, result.codes("warning")) == (0, set())
    card = result.pool("GPU")
    assert card["estimate"] - card["known"] == 640 * MIB  # one sequence of 2048 tokens
    table = generate(*flags, as_json=False).err
    assert all(cell in table for cell in ("phi-2", "5.2 GiB", "250.0 MiB", "15.1 GiB", "4.0 GiB"))


@pytest.mark.parametrize(
    ("weights", "plugin_config", "known", "estimate"),
    [
        ([weight("f32", 100, 10)], "{}", 2000, 2000),
        ([weight("f32", 100, 10)], F32_CONFIG, 4000, 4000),
        ([weight("f16", 100, 10)], F32_CONFIG, 2000, 4000),
        ([weight("i64", 100, 10)], "{}", 4000, 4000),
        ([weight("u4", 100, 10, through=[*DECOMPRESSED, "MatMul"])], "{}", 500, 500),
        ([weight("u8", 100, 10, through=[*DECOMPRESSED, "Add"])], "{}", 1000, 2000),
        ([weight("f16", 100, 10), weight("f16", 100, 10, offset=0)], "{}", 2000, 2000),
        ([weight("f16", 100, 10), weight("f16", 10, 100, offset=0)], "{}", 4000, 4000),
    ],
    ids=["halved", "kept", "doubled", "i64", "packed", "unpacked", "shared", "other-shape"],
)
def test_sizes_as_a_gpu_holds_them(repo, generate, limits, weights, plugin_config, known, estimate):
    write_ir(repo / "m/1/m.xml", *weights)
    result = generate("--device", "GPU", "--plugin-config", plugin_config, *limits(GPU=(GIB, GIB)))
    assert (result.pool("GPU")["known"], result.pool("GPU")["estimate"]) == (known, estimate)


def test_allocation_limit(repo, generate, limits):
    write_ir(repo / "m/1/m.xml", sized(100))
    assert generate("--device", "GPU", *limits(GPU=(2 * GIB, 100 * MIB))).status == 0
    flags = ["--device", "GPU", *limits(GPU=(2 * GIB, 100 * MIB - 1), GPU_1=(4 * GIB, GIB))]
    refused = generate(*flags)
    assert refused.codes("error") == {"ovms-buffer-too-large"}
    assert all(w in refused.text("ovms-buffer-too-large") for w in ("int8", "GPU.1 or CPU"))
    assert "ovms-driver-suspect" not in refused.codes("warning")
    assert generate(*flags, "--plugin-config", '{"GPU_ENABLE_LARGE_ALLOCATIONS":"YES"}').status == 0
    tighter = generate("--device", "GPU", *limits(GPU=(2 * GIB, 30 * MIB)))
    assert "int4" in tighter.text("ovms-buffer-too-large")


def test_an_estimate_over_the_limit_is_only_a_warning(repo, generate, limits):
    write_ir(repo / "m/1/m.xml", sized(100))
    result = generate(
        "--device", "GPU", "--plugin-config", F32_CONFIG, *limits(GPU=(150 * MIB,) * 2)
    )
    assert result.status == 0
    assert {"ovms-buffer-may-not-fit", "ovms-memory-may-not-fit"} <= result.codes("warning")


def test_models_and_versions_add_up_on_each_card(repo, generate, limits):
    for folder in ("a/1", "a/2", "b/1"):
        write_ir(repo / folder / "m.xml", sized(900))
    flags = ["--device", "GPU", *limits(GPU=(2 * GIB, GIB), GPU_1=(2 * GIB, GIB))]
    assert generate(*flags).status == 0
    refused = generate(*flags, "--versions", "all", "--device", "b=GPU.0")
    assert refused.codes("error") == {"ovms-memory-exceeded"}
    assert f"{2700 * MIB:,}" in refused.text("ovms-memory-exceeded")
    assert generate(*flags, "--versions", "all", "--device", "b=GPU.1").status == 0


PIPELINE = ["--plugin-config", '{"MODEL_DISTRIBUTION_POLICY": "PIPELINE_PARALLEL"}']


@pytest.mark.parametrize(
    ("device", "flags", "status", "holders"),
    [
        ("GPU.1", [], 0, {"GPU.1"}),
        ("HETERO:GPU,CPU", [], 1, {"GPU"}),
        ("HETERO:CPU,GPU", [], 0, {"host"}),
        ("HETERO:GPU,GPU.2", PIPELINE, 0, {"GPU", "GPU.2"}),
        ("AUTO:GPU,CPU", [], 0, {"host"}),
        ("AUTO:GPU,GPU.1", [], 0, {"GPU.1"}),
        ("AUTO:GPU", [], 1, {"GPU"}),
        ("AUTO", [], 0, {"GPU.1"}),
        ("AUTO:-GPU", [], 0, {"host"}),
        ("AUTO:GPU.1,GPU", ["--hint", "cumulative"], 1, {"GPU", "GPU.1"}),
        ("MULTI:GPU.1,CPU", [], 0, {"GPU.1", "host"}),
        ("BATCH:GPU(4)", [], 1, {"GPU"}),
        ("NPU", [], 0, {"NPU", "host"}),
    ],
)
def test_what_each_device_means(repo, generate, limits, device, flags, status, holders):
    write_ir(repo / "m/1/m.xml", *[sized(500)] * 6)
    small, large = (2 * GIB, GIB), (8 * GIB, GIB)
    cards = limits(GPU=small, GPU_1=large, GPU_2=small, NPU=(4 * GIB, MIB))
    result = generate("--device", device, "--cores", 4, *flags, *cards)
    assert result.status == status
    assert {pool["name"] for pool in result.report["memory"] if pool["known"]} == holders
    assert ("ovms-auto-falls-back" in result.codes("warning")) == device.startswith("AUTO:GPU,")


def test_npu_needs_static_shapes(repo, generate):
    write_ir(repo / "m/1/m.xml", sized(1), input_shape="?,8")
    assert generate("--device", "NPU", "--cores", 2).codes("error") == {"ovms-npu-dynamic-shape"}
    assert generate("--device", "NPU", "--cores", 2, "--batch-size", 2).status == 0


def test_unknown_limits_are_said_to_be_unchecked(repo, generate, limits):
    write_phi2(repo)
    result = generate("--device", "GPU.1", *limits(GPU=(255012864,)))
    assert result.status == 0
    assert "GPU.1 is unknown, so the total there is unchecked" in result.text(
        "ovms-limit-unchecked"
    )


def test_a_small_integrated_gpu_is_no_suspect_and_uses_the_host(repo, generate, limits):
    write_ir(repo / "m/1/m.xml", sized(100))
    result = generate("--device", "GPU", *limits(GPU=(512 * MIB, 256 * MIB, False)))
    assert (result.codes("warning"), result.pool("host")["known"]) == (set(), 100 * MIB)


def test_fixed_kv_cache(repo, generate, limits):
    write_llm(repo / "org/llm", 'device: "GPU", cache_size: 8')
    fits = generate(*limits(GPU=(16 * GIB, 4 * GIB)))
    assert fits.report["config"]["mediapipe_config_list"] == [
        {"name": "org/llm", "base_path": str(repo / "org/llm")}
    ]
    assert fits.pool("GPU")["known"] == 9 * GIB
    assert "cache_size of 'org/llm' to 4" in generate(*limits(GPU=(6 * GIB, 4 * GIB))).text(
        "ovms-memory-exceeded"
    )
    write_llm(repo / "org/llm", 'device: "GPU", cache_size: 8', mib=10)
    assert "cache_size to 4" in generate(*limits(GPU=(16 * GIB, 64 * MIB))).text(
        "ovms-buffer-too-large"
    )


def test_a_graph_keeps_its_own_device_and_gets_advice_on_threads(repo, generate):
    write_llm(repo / "llm", """device: "CPU" plugin_config: '{"KV_CACHE_PRECISION": "u4"}'""")
    write_ir(repo / "m/1/m.xml", sized(1))
    result = generate("--cores", 8, "--device", "llm=GPU")
    assert "on CPU" in result.text("ovms-graph-setting-ignored")
    assert '"u4", "INFERENCE_NUM_THREADS": "4"' in result.text("ovms-graph-threads")
    assert result.threads == {"m": 4}


@pytest.mark.slow
def test_onnx_is_sized_through_openvino(repo, generate, limits):
    write_onnx(repo / "m/1/m.onnx", rows=4096)
    result = generate("--device", "GPU", *limits(GPU=(2 * GIB, 65535)))
    assert "'table' (f32, 4096 x 8) needs 65,536 bytes" in result.text("ovms-buffer-too-large")


@pytest.mark.parametrize(
    ("machine", "flags", "errors", "warnings"),
    [
        ({"memory_limit": 900 * MIB}, [], {"ovms-memory-exceeded"}, set()),
        ({"memory_limit": 1100 * MIB}, [], set(), {"ovms-memory-may-not-fit"}),
        ({"memory_limit": 4 * GIB}, [], set(), set()),
        ({"nodes": 8, "node_memory": 900 * MIB}, [], set(), set()),
        ({"nodes": 8, "node_memory": 900 * MIB, "mems": "1"}, [], {"ovms-memory-exceeded"}, set()),
        ({"nodes": 2, "memory_limit": 1500 * MIB}, ["--per-node"], {"ovms-memory-exceeded"}, set()),
        (
            {"nodes": 2, "node_memory": 2 * GIB},
            ["--per-node"],
            set(),
            {"ovms-memory-may-not-fit"},
        ),
    ],
)
def test_host_memory(repo, generate, tmp_path, machine, flags, errors, warnings):
    write_ir(repo / "m/1/m.xml", sized(1000))
    root = write_machine(tmp_path / "machine", **machine)
    result = generate("--root", root, "-o", tmp_path / "config.json", *flags)
    assert (result.codes("error"), result.codes("warning")) == (errors, warnings)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
@pytest.mark.extended
def test_host_estimate_brackets_the_measured_peak(name, precision):
    # f32 is what the estimate counts; a CPU that computes in bf16 needs less.
    estimate, peak = estimate_and_peak(real_model(name, precision), "--plugin-config", F32_CONFIG)
    assert peak <= estimate <= 1.5 * peak
