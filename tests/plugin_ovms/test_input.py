"""Logs, clinfo output, IRs and graphs as people save them."""

import json

import pytest

from harness.ovms.models import LLM_GRAPH, PHI2_LOG, weight, write_ir
from servepin import ServepinError
from servepin_ovms.config.graphs import ModelNode, read_graph
from servepin_ovms.memory.device_limits import DeviceMemory, query_limits, read_limits
from servepin_ovms.models.network import read_network
from servepin_ovms.models.runtime import load_openvino

CARDS = [
    ("AMD Ryzen 9", "CPU", 67000000000, 16750000000, True),
    ("Intel(R) Arc(TM) A770 Graphics", "GPU", 16225243136, 4294959104, False),
    ("Intel(R) UHD Graphics 770", "GPU", 53000000000, 4294959000, True),
]
CLINFO = (
    "Number of platforms   3\n"
    + "".join(
        f"  Device Name       {name}\n  Device Type       {type_}\n"
        f"  Global memory size       {total} (15.11GiB)\n"
        f"  Max memory allocation    {allocation} (4GiB)\n"
        f"  Unified memory for Host and Device   {'Yes' if unified else 'No'}\n"
        for name, type_, total, allocation, unified in CARDS
    )
    + "NULL platform behavior\n    Device Name      Intel(R) UHD Graphics 770\n"
)
RAW_FIELDS = [
    {
        "CL_DEVICE_NAME": name,
        "CL_DEVICE_TYPE": f"CL_DEVICE_TYPE_{type_}",
        "CL_DEVICE_GLOBAL_MEM_SIZE": total,
        "CL_DEVICE_MAX_MEM_ALLOC_SIZE": allocation,
        "CL_DEVICE_HOST_UNIFIED_MEMORY": unified,
    }
    for name, type_, total, allocation, unified in CARDS
]
RAW = "".join(f"[INTEL/0]    {k}     {v}\n" for card in RAW_FIELDS for k, v in card.items())
TWO_CARDS = {"GPU": (53000000000, 4294959000, False), "GPU.1": (16225243136, 4294959104, True)}
SAMPLES = {
    "log": (PHI2_LOG, {"GPU": (255012864, None, True)}),
    "docker-log": (
        "".join(json.dumps({"log": line}) + "\n" for line in PHI2_LOG.splitlines()),
        {"GPU": (255012864, None, True)},
    ),
    "log-of-two": (
        PHI2_LOG.replace(": GPU;", ": GPU.1;")
        + "OpenVINO Core plugin: GPU.0; plugin configuration: { GPU_DEVICE_MAX_ALLOC_MEM_SIZE: 5,\n"
        " GPU_DEVICE_TOTAL_MEM_SIZE: \x1b[1m9\x1b[0m }",
        {"GPU.1": (255012864, None, True), "GPU": (9, 5, None)},
    ),
    "log-fragment": ("GPU_DEVICE_TOTAL_MEM_SIZE: 255012864", {"GPU": (255012864, None, None)}),
    "clinfo": (CLINFO, TWO_CARDS),
    "clinfo-raw": (RAW, TWO_CARDS),
    "clinfo-json": (json.dumps({"devices": [{"online": RAW_FIELDS}]}, indent=1), TWO_CARDS),
    "clinfo-grep": ("Global memory size 9 (9B)\nMax memory allocation 5\n", {"GPU": (9, 5, None)}),
    "json-units": (
        '{"GPU": {"total_memory": "16GiB", "max_allocation": "4 GB"}}',
        {"GPU": (16 << 30, 4 * 10**9, None)},
    ),
    "json": ('{"gpu.0": {"total_memory": "9", "max_allocation": 5.0}}', {"GPU": (9, 5, None)}),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("sample", SAMPLES)
def test_device_limits(tmp_path, sample, encoding):
    text, expected = SAMPLES[sample]
    (tmp_path / "limits").write_bytes(text.replace("\n", " \r\n").encode(encoding))
    assert {name: card[:3] for name, card in read_limits(tmp_path / "limits").items()} == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[info] started",
        '{"GPU": {"total_memory": "16 gigs"}}',
        '{"GPU": {"total_memory": -1}}',
        '{"GPU": {"total_memory": true}}',
        '{"GPU": {"total": 5}}',
        '{"total_memory": 5}',
        "Global memory size 15.11GiB",
    ],
)
def test_limits_that_cannot_be_used_name_the_file(tmp_path, text):
    (tmp_path / "limits").write_text(text)
    with pytest.raises(ServepinError, match=str(tmp_path)):
        read_limits(tmp_path / "limits")


@pytest.mark.slow
def test_live_limits_come_from_the_properties_of_each_device():
    class CoreWithACard:
        available_devices = ("CPU", "GPU.1")

        def get_property(self, device, name):
            answers = {"GPU_DEVICE_TOTAL_MEM_SIZE": 9, "GPU_DEVICE_MAX_ALLOC_MEM_SIZE": 5}
            answers["DEVICE_TYPE"] = load_openvino().properties.device.Type.DISCRETE
            if name not in answers:
                raise RuntimeError(name)
            return answers[name]

    assert query_limits(CoreWithACard()) == {"GPU.1": DeviceMemory(9, 5, True)}


def test_a_comment_in_the_limits_is_named(tmp_path):
    (tmp_path / "limits").write_text('// card\n{"GPU": {"total_memory": 5}}')
    with pytest.raises(ServepinError, match=r"not valid JSON.*no comments"):
        read_limits(tmp_path / "limits")


def test_graph_options(tmp_path):
    options = r"""cache_size:0x10, plugin_config: "{\"A\":" ' "}#"}' device: 'GPU' new: 1"""
    (tmp_path / "graph").write_bytes((LLM_GRAPH % options).replace("\n", "\r\n").encode("utf-16"))
    expected = ModelNode("text_generation", "./", "GPU", {"A": "}#"}, cache_size=16)
    assert read_graph(tmp_path / "graph").nodes == [expected]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LLM_GRAPH % "cache_size: 9000.0", "line 8: cache_size is 9000.0"),
        (LLM_GRAPH % "cache_size: 9000GB", "line 8"),
        (LLM_GRAPH % "cache_size: -1", "whole number"),
        (LLM_GRAPH % 'cache_size: "9000"', "without quotes"),
        (LLM_GRAPH % "cache_size = 9000", "line 8"),
        (LLM_GRAPH % "Cache_Size: 9000", "but cache_size is"),
        (LLM_GRAPH % "cachesize: 9000", "but cache_size is"),
        (LLM_GRAPH % "cache_size: 9000 // was 1", "a comment starts with #"),
        (LLM_GRAPH % "cache_size: 9000 cache_size: 1", "set twice"),
        (LLM_GRAPH % "device: GPU", "in quotes"),
        (LLM_GRAPH % 'target_device: "GPU"', "calls target_device device"),
        (LLM_GRAPH % "plugin_config: '{A: 1}'", "line 8: plugin_config"),
        (LLM_GRAPH.replace("node:", "Node:") % "", "but node is"),
        ("<html><body>404 Not Found</body></html>", "line 1"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "line 1"),
        ("# nothing", "empty"),
        pytest.param('"' + '\\"' * 100_000, "not closed", id="open-quote"),
    ],
    ids=lambda value: value[-24:].strip() if "\n" not in value else "graph",
)
def test_a_graph_that_the_server_would_refuse_is_refused(tmp_path, text, said):
    (tmp_path / "graph").write_text(text)
    with pytest.raises(ServepinError, match=said):
        read_graph(tmp_path / "graph")


def test_constants_in_bodies_count(tmp_path):
    data = '<data element_type="u8" shape="{0}" offset="0" size="{0}"/>'
    constant = f'<layer id="0" name="c" type="Const">{data}</layer>'
    body = f'<layer id="1" type="If"><then_body><layers>{constant.format(9)}</layers></then_body>'
    (tmp_path / "m.xml").write_text(
        f'<net version="11"><layers>{constant.format(4)}{body}</layer></layers></net>'
    )
    (tmp_path / "m.bin").write_bytes(bytes(9))
    assert [w.constant.size for w in read_network(tmp_path / "m.xml").weights] == [4, 9]


@pytest.mark.parametrize(
    ("data", "errors"),
    [
        (b'{\r\n"model_config_list": []\r\n}\r\n', set()),
        (b'{"model_config_list": [], "model_config_list": 1}', set()),
        (b'{"model_config_list": [{"config": {"name": "caf\xe9"}}]}', set()),
        *[
            ('{"model_config_list": []}'.encode(encoding), {"ovms-config-encoding"})
            for encoding in ("utf-8-sig", "utf-16", "utf-16-le")
        ],
        (b'{"model_config_list": [],}', {"ovms-config-invalid"}),
        (b'{"model_config_list": [{"config": {"name": "\\ud800"}}]}', {"ovms-config-invalid"}),
        (b"[" * 100_000, {"ovms-config-invalid"}),
    ],
    ids=["crlf", "first-key", "latin", "bom", "utf-16", "no-bom", "comma", "surrogate", "deep"],
)
def test_configs_as_people_save_them(check, tmp_path, data, errors):
    (tmp_path / "c.json").write_bytes(data)
    assert check("--config_path", "c.json", "--port", 9000).codes("error") == errors


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_an_ir_reads_in_every_encoding_that_openvino_reads(tmp_path, encoding):
    xml = write_ir(tmp_path / "m.xml", weight("f16", 10, name="é"))
    xml.write_bytes(xml.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert [each.constant.size for each in read_network(xml).weights] == [20]
