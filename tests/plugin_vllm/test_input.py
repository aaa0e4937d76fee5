"""Models and configs as they are found on disk, input past our limits, and fuzzing."""

import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servepin import ServepinError
from servepin_vllm.config.flags import SPELLINGS
from servepin_vllm.config.release import Release
from servepin_vllm.launch.settings import read_settings
from servepin_vllm.plugin import servepin_check, servepin_mend
from tests.plugin_vllm.launches import BIND, CACHE, NODES, findings, launch, machine, write_model
from tests.support.machines import write_files

HOST = machine()


def model_of(*arguments, **keywords):
    return read_settings(launch(*arguments, on=HOST, **keywords)).model


@pytest.mark.parametrize(
    ("cache", "env", "flags"),
    [
        ("hf/hub", {}, ""),
        ("c", {"HF_HUB_CACHE": "c"}, ""),
        ("x/huggingface/hub", {"HF_HOME": "", "XDG_CACHE_HOME": "x"}, ""),
        ("me/.cache/huggingface/hub", {"HF_HOME": "", "HOME": "me"}, ""),
        ("d", {}, "--download-dir d"),
    ],
)
def test_a_model_is_found_in_the_hugging_face_cache(cache, env, flags):
    repository = Path(cache, "models--org--name")
    write_model(repository / "snapshots/abc", weights=10, num_attention_heads=9)
    write_model(repository / "snapshots/def", weights=20)
    write_files(repository, {"refs/main": "abc", "refs/v2": "def"})
    latest = model_of(flags, env, model="org/name")
    assert (latest.heads, latest.weights) == (9, 10)
    for revision in ("v2", "def"):
        assert model_of(f"{flags} --revision {revision}", env, model="org/name").weights == 20


def test_a_missing_model_counts_as_zero_and_is_noted():
    note = findings(launch(model="org/absent"))["model-unknown"]
    assert note.severity == "note"
    assert "org/absent" in note.message
    assert "zero" in note.message


def test_the_config_file_may_name_the_model():
    write_model("my model", num_attention_heads=9)
    Path("serve.yaml").write_text("model: my model\ntensor_parallel_size: 2")
    assert set(findings(launch("--config serve.yaml", model=""))) == {"tp-heads"}


def test_weights_that_a_folder_holds_twice_count_once():
    index = json.dumps({"weight_map": {"a": "model.safetensors"}})
    files = {"consolidated.safetensors": "x", "pytorch_model.bin": "x"}
    write_files(write_model(weights=100), {**files, "model.safetensors.index.json": index})
    assert model_of().weights == 100


@pytest.mark.parametrize(
    ("config", "flags", "loaded"),
    [
        ({"torch_dtype": "float32"}, "", 50),
        ({"dtype": "bfloat16"}, "--dtype float32", 200),
        ({"torch_dtype": "float32", "quantization_config": {}}, "", 100),
    ],
)
def test_weights_count_as_they_are_loaded(config, flags, loaded):
    write_model(weights=100, **config)
    assert model_of(flags).weights == loaded


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_config_with_a_byte_order_mark_is_read_and_reported(encoding):
    (write_model() / "config.json").write_bytes('{\r\n"n_head": 9}'.encode(encoding))
    assert set(findings(launch("-tp 2"))) == {"tp-heads", "config-refused"}


@pytest.mark.parametrize("text", ["", "# nothing yet", "- a", "-tp 2", "1: 2"])
def test_a_config_that_is_no_mapping_is_reported(text):
    Path("a.yaml").write_text(text)
    assert findings(launch("--config a.yaml"))["config-refused"].severity == "error"


MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
UNREADABLE = {
    "absent": ("other.yaml", "", "No such file"),
    "tabs": ("a.yaml", "port: 1\n\ttp: 2", "a.yaml, line 2"),
    "code": ("a.yaml", "a: !!python/name:os.getcwd", "could not determine a constructor"),
    "impossible date": ("a.yaml", "revision: 2024-13-45", "month"),
    "large": ("a.yaml", "#" * 300_000, "larger than the limit"),
    "deep": ("a.yaml", "a:\n" + "- " * 3000, "recursion"),
    "alias bomb": ("a.yaml", MERGE_BOMB, "expand to over 100,000"),
    "alias loop": ("a.yaml", "a: &a [*a]", "expand to over 100,000"),
}


@pytest.mark.parametrize(("name", "text", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_config_names_the_cause(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(ServepinError, match=cause):
        findings(launch("--config a.yaml"))


def test_a_config_in_a_windows_code_page_is_named():
    Path("a.yaml").write_bytes("port: 1\n# modèle".encode("cp1252"))
    with pytest.raises(ServepinError, match=r"a.yaml, line 2.*UTF-8"):
        findings(launch("--config a.yaml"))


def test_a_damaged_model_config_is_named():
    (write_model() / "config.json").write_text("{")
    with pytest.raises(ServepinError, match=r"config\.json is not valid JSON"):
        model_of()


@pytest.mark.parametrize(
    ("flags", "binding", "cause"),
    [
        ("", "0-99999999999", "past the largest id"),
        ("", "0|" * 2000, "over 1024 groups"),
        ("-tp 1000 -dp 1000", "auto", "over 1024 ranks"),
    ],
    ids=["cpu id", "groups", "ranks"],
)
def test_input_past_a_limit_is_refused(flags, binding, cause):
    with pytest.raises(ServepinError, match=cause):
        findings(launch(flags, {BIND: binding}))


def test_only_a_config_file_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert "idle-nodes" in findings(launch())
    Path("a.yaml").write_text("port: 1")
    with pytest.raises(ServepinError, match=r' install ".\[vllm\]"'):
        findings(launch("--config a.yaml"))


def survives(start):
    """Any input ends in findings that say something, or in a ServepinError."""
    with contextlib.suppress(ServepinError):
        mend = servepin_mend(start)
        for finding in [*servepin_check(start).findings, *(mend.findings if mend else ())]:
            assert finding.message
            assert finding.fix


text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=6)
small = st.integers(0, 5).map(str)
value = st.one_of(small, small, small, text, st.sampled_from(["ray", "0,1", "x" * 300, "9" * 5000]))
bindings = st.lists(st.sampled_from(["0-2", "4,12", "3-9", "", "99"]), min_size=1).map("|".join)
variables = dict.fromkeys((CACHE, NODES, "VLLM_DP_SIZE", "OMP_NUM_THREADS"), value)
KEYS = """
    text_config n_head num_kv_heads dtype model tensor architectures hidden_size n_layer
    max_position_embeddings rope_scaling rope_type factor quantization_config quant_method
    group_size config_groups weights ignore
"""
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=6,
)


@given(
    st.lists(st.tuples(st.sampled_from([*SPELLINGS, *["-tp", "-dp", "-dpl", "-n"] * 40]), value)),
    st.fixed_dictionaries({}, optional={BIND: bindings | text, **variables}),
    st.fixed_dictionaries({}, optional={"cores": st.integers(1, 9), "node": st.integers(0, 2)}),
)
def test_fuzzed_commands(flags, env, options):
    write_model()
    command = ("vllm", "serve", "model", *(word for pair in flags[:3] for word in pair))
    survives(replace(launch(env=env, on=HOST, options=options), command=command))


@pytest.mark.slow
@given(st.dictionaries(st.sampled_from(KEYS.split()), json_values | st.integers(1, 200)))
def test_fuzzed_model_configs(config):
    write_model(**{key: value for key, value in config.items() if key != "weights"})
    survives(launch("-tp 2", on=HOST))


@given(st.text("0123456789.+vrc ", max_size=12) | text)
def test_fuzzed_versions(version):
    assert len(Release.parse(version).numbers) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.yaml", "model/config.json"])
@given(
    st.binary(max_size=30)
    | st.text("a1:-[]{}&*!|>'\" \n\t<", max_size=30).map(str.encode)
    | json_values.map(lambda value: json.dumps(value).encode())
)
def test_fuzzed_files(name, data):
    write_model()
    Path("a.yaml").write_text("port: 1")
    Path(name).write_bytes(data)
    survives(launch("--config a.yaml", on=HOST))
