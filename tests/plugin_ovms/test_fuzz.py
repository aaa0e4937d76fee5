"""Seeded damage to every file and flag that we parse: a finding or a clear error, never a crash."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.ovms.models import GIB, sized, write_ir, write_llm
from servepin import ServepinError
from servepin_ovms import plugin
from servepin_ovms.memory.device_limits import read_limits
from tests.plugin_ovms.test_input import SAMPLES

pytestmark = pytest.mark.slow

PIECES = [*"\"'{}[]<>:,\\#\n\0?²é", "-1", "0", "9" * 19, "9" * 5000, "null", "..", "\udce9", ""]
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 8), st.sampled_from(PIECES)), max_size=3
)
FILES = [
    "config.json",
    "repo/m/1/m.xml",
    "repo/m/1/mapping_config.json",
    "repo/llm/graph.pbtxt",
    "repo/llm/subconfig.json",
]
COMMANDS = [
    [
        *["--model_name", "m", "--model_path", "repo/m", "--port", "9000", "--rest_port", "8000"],
        *["--shape", '{"image": "(1:2,8)"}', "--nireq", "2", "--target_device", "CPU"],
        *["--plugin_config", '{"NUM_STREAMS": "2"}', "--rest_workers", "2"],
    ],
    [
        *["--source_model", "llm", "--model_repository_path", "repo", "--port", "9000"],
        *["--task", "text_generation", "--cache_size", "1", "--target_device", "AUTO:GPU,CPU"],
        *["--draft_source_model", "a/b", "--plugin_config", '{"DEVICE_PROPERTIES": {"GPU": {}}}'],
    ],
]


def damaged(text, edits):
    for where, length, piece in edits:
        start = where % (len(text) + 1)
        text = text[:start] + piece + text[start + length :]
    return text


def damage(path, edits):
    path.write_bytes(damaged(path.read_text(), edits).encode(errors="surrogateescape"))


@pytest.fixture
def write_files(repo, write_config):
    def write():
        write_ir(repo / "m/1/m.xml", sized(1), states=1)
        (repo / "m/1/mapping_config.json").write_text('{"inputs": {"x": "image"}, "outputs": {}}')
        options = """cache_size: 1 device: "GPU" plugin_config: '{"NUM_STREAMS": 2}'"""
        write_llm(repo / "llm", options, mib=1)
        inner = {"name": "inner", "base_path": str(repo / "m"), "batch_size": "1:4"}
        (repo / "llm/subconfig.json").write_text(
            json.dumps({"model_config_list": [{"config": inner}]})
        )
        policy = {"specific": {"versions": [1]}}
        model = {"name": "m", "base_path": "repo/m", "shape": {"image": "(1:2,8)"}}
        return write_config(model | {"model_version_policy": policy}, {"name": "repo/llm"})

    return write


@settings(max_examples=300)
@given(sample=st.sampled_from(sorted(SAMPLES)), edits=EDITS)
def test_device_limits(tmp_path, sample, edits):
    (tmp_path / "limits").write_text(SAMPLES[sample][0])
    damage(tmp_path / "limits", edits)
    with contextlib.suppress(ServepinError):
        cards = read_limits(tmp_path / "limits").values()
        assert all(size is None or size > 0 for card in cards for size in card[:2])


@settings(max_examples=400)
@given(name=st.sampled_from(FILES), edits=EDITS)
def test_files(write_files, tmp_path, check, generate, cards, name, edits):
    flags = write_files()
    damage(tmp_path / name, edits)
    with contextlib.suppress(ServepinError):
        result = check(*flags, env=cards(GPU=(8 * GIB, GIB)))
        assert all(finding["message"] and finding["fix"] for finding in result.report["findings"])
        assert edits or result.status == 0
    updated = generate("-o", tmp_path / "config.json", "--update", "--cores", 4)
    assert updated.status == 0 or (edits and updated.status in (1, 2))


@settings(max_examples=300)
@given(command=st.sampled_from(COMMANDS), place=st.integers(0, 99), edits=EDITS)
def test_flags(write_files, launch, command, place, edits):
    write_files()
    words = list(command)
    words[place % len(words)] = damaged(words[place % len(words)], edits).replace("\0", "")
    started = launch(*words, quota=2, version="2026.3")
    errors = [f for f in plugin.servepin_check(started).findings if f.severity == "error"]
    assert edits or not errors
    if mend := plugin.servepin_mend(started):
        changeable = {started.flag("--plugin_config"), "--plugin_config"}
        assert set(words) - changeable <= set(mend.command)
