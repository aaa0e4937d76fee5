"""config.pbtxt as people save it and as protobuf writes it, and our edits to it."""

import contextlib
import sys

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig

from servepin import pbtxt
from servepin_triton.config.editing import ConfigEditor, write_parameter
from servepin_triton.config.model_config import groups_of, parameters_of
from tests.plugin_triton import models

STYLES = st.fixed_dictionaries(
    dict.fromkeys(
        ["as_utf8", "as_one_line", "pointy_brackets", "use_short_repeated_primitives"],
        st.booleans(),
    )
)


@pytest.mark.parametrize("name", list(models.SAVED_CONFIGS))
def test_each_saved_form_reads_like_the_clean_file_and_fix_makes_it_loadable(triton, name):
    (triton.add() / "config.pbtxt").write_bytes(models.SAVED_CONFIGS[name])
    assert "policy-undefined" in triton.findings()
    assert triton.fix() == (["m"] if name in ("cr", "bom", "utf16", "utf16-unmarked") else [])
    assert list(triton.findings()) == ["policy-undefined"]


@pytest.mark.parametrize(
    ("text", "code", "told"),
    [
        ("a {" * 5000, "config-refused", "levels of nesting"),
        ("#" * (2 << 20), "config-refused", "limit"),
        ('\n\nname: "m', "config-refused", "line 4"),
        ("// two\n", "config-refused", "a comment starts with #"),
        ('instance_group { hostpolicy: "p" }', "config-unknown-field", "hostpolicy"),
        (models.group(2_000_000_000), "instances-exceed-cores", "2000000000 instances"),
    ],
    ids=["deep", "large", "open string", "C comment", "unknown field", "huge count"],
)
def test_a_bad_config_is_named(triton, text, code, told):
    triton.add(text, "onnxruntime")
    assert told in triton.findings()[code].message


def test_without_the_extra_the_rest_is_still_checked(triton, monkeypatch):
    monkeypatch.setitem(sys.modules, "tritonclient.grpc.model_config_pb2", None)
    triton.add(models.group(1, "nowhere"))
    assert "policy-undefined" in triton.findings()
    assert "field names and values in config.pbtxt" in triton.report().unchecked


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), st.text()), min_size=1, max_size=3),
    st.dictionaries(st.text(), st.text(), max_size=3),
    STYLES,
)
def test_we_read_what_protobuf_writes(groups, parameters, style):
    config = ModelConfig(parameters={k: {"string_value": v} for k, v in parameters.items()})
    for count, kind, policy in groups:
        config.instance_group.add(count=count, kind=kind, host_policy=policy)
    read = pbtxt.parse(text_format.MessageToString(config, **style))
    assert parameters_of(read) == parameters
    assert [(g.instances, g.kind, g.host_policy) for g in groups_of(read, "m")] == [
        (count, ["AUTO", "GPU", "CPU", "MODEL"][kind], policy) for count, kind, policy in groups
    ]


@given(st.text(), st.text())
def test_protobuf_reads_what_we_write(key, value):
    config = text_format.Parse(write_parameter(key, value), ModelConfig())
    assert {k: v.string_value for k, v in config.parameters.items()} == {key: value}


@settings(max_examples=50)
@given(st.dictionaries(st.sampled_from("abc"), st.text(max_size=3)), st.text(max_size=3), STYLES)
def test_an_edit_changes_what_it_names_and_no_more(tmp_path, parameters, value, style):
    config = ModelConfig(parameters={k: {"string_value": v} for k, v in parameters.items()})
    config.input.add(name="x", dims=[1, 2, 3])
    file = tmp_path / "config.pbtxt"
    file.write_bytes(f"{text_format.MessageToString(config, **style)} # the end".encode())
    editor = ConfigEditor(file)
    editor.set_parameter("a", value)
    editor.remove_parameters(lambda key: key == "b")
    editor.replace_field(editor.config.message("input"), "dims", "dims: [4]")

    config.parameters["a"].string_value, config.input[0].dims[:] = value, [4]
    with contextlib.suppress(KeyError):
        del config.parameters["b"]
    assert text_format.Parse(editor.result(), ModelConfig()) == config
    assert "# the end" in editor.result()


FIELDS = ["instance_group", "version_policy", "latest", "specific", "parameters", "value", "step"]
SCALARS = ["count", "kind", "gpus", "versions", "num_versions", "key", "string_value", "backend"]
VALUES = ["-7", "0", "3", "0x7fffffff", "1e3", "KIND_GPU", '"servepin_cores"', '"\\377"', "[]"]
SCALAR_FIELDS = st.builds("{}: {}".format, st.sampled_from(SCALARS), st.sampled_from(VALUES))
MESSAGES = st.recursive(
    SCALAR_FIELDS | st.sampled_from([*"{}[]<>:,;\"'\\#\n é"]),
    lambda inside: st.builds(
        "{} {{ {} }}".format, st.sampled_from(FIELDS), st.lists(inside, max_size=3).map(" ".join)
    ),
    max_leaves=6,
)


@given(st.lists(MESSAGES, max_size=3))
def test_any_text_is_checked_mended_and_fixed_without_a_crash(triton, pieces):
    file = triton.repository / "m/config.pbtxt"
    (file.parent / "1").mkdir(parents=True, exist_ok=True)
    (file.parent / "1/model.onnx").touch()
    file.write_text(" ".join(pieces), encoding="utf-8")
    was_refused = "config-refused" in triton.findings()
    assert triton.mend().command[:2] == triton.launch.command
    triton.fix()
    assert was_refused or not {"config-refused", "pool-oversized"} & set(triton.findings())
