"""`-o` loses nothing: not the old config, its permissions, or a file that it should not replace."""

import json
import os
from pathlib import Path

import pytest

from harness.ovms.models import GIB, sized, write_export, write_ir, write_llm


@pytest.fixture(autouse=True)
def model(repo):
    write_ir(repo / "m/1/model.xml", sized(1))


def test_the_file_is_replaced_whole_with_equal_bytes(repo, generate, tmp_path):
    write_ir(repo / "é/1/model.xml", sized(1))
    file, link = tmp_path / "real.json", tmp_path / "config.json"
    file.write_text("old")
    file.chmod(0o640)
    link.symlink_to(file)
    with file.open() as reader:
        generate("-o", link)
        assert reader.read() == "old"
    first = file.stat()
    assert file.read_text("utf-8") == generate(as_json=False).out
    generate("-o", link)
    generate("-o", link, "--update")
    assert (file.stat().st_ino, file.stat().st_mode & 0o777) == (first.st_ino, 0o640)
    assert sorted(os.listdir(tmp_path)) == ["config.json", "real.json", "real.json.bak", "repo"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give the file another owner")
def test_the_owner_and_group_stay(generate, write_config, tmp_path):
    write_config()
    os.chown(file := tmp_path / "config.json", 61002, 61003)
    generate("-o", file, "--update")
    assert (file.stat().st_uid, file.stat().st_gid) == (61002, 61003)
    assert "base_path" in file.read_text()


def test_what_is_dropped_is_named_and_kept_in_a_backup(generate, write_config, tmp_path):
    write_config(
        {"name": "handmade", "base_path": "/elsewhere"},
        {"name": "m", "layout": "NC", "plugin_config": {"NUM_STREAMS": 2, "PERF_COUNT": True}},
        mediapipe_config_list=[{"name": "chat"}],
        monitoring={"metrics": {"enable": True}},
    )
    old = (file := tmp_path / "config.json").read_bytes()
    result = generate("-o", file, "--cores", 4)
    assert result.finding("ovms-entries-dropped")["message"].endswith(
        "the entry 'handmade', PERF_COUNT of 'm', layout of 'm', the entry 'chat', monitoring."
    )
    again = generate("-o", file, "--cores", 2)
    assert again.problems == set()
    assert again.report["backups"] != result.report["backups"]
    assert Path(*result.report["backups"]).read_bytes() == old


@pytest.mark.parametrize(
    "name",
    [
        "repo/m/1/model.xml",
        "repo/m/1/model.bin",
        "repo/m/1/mapping_config.json",
        "repo/llm/graph.pbtxt",
        "repo/llm/config.json",
        "repo/export/config.json",
        "limits.json",
    ],
)
def test_an_input_is_never_replaced(repo, generate, limits, tmp_path, name):
    write_llm(repo / "llm", "", mib=1)
    write_export(repo / "export", mib=1)
    (repo / "m/1/mapping_config.json").write_text('{"inputs": {}}')
    flags = ["--cores", 4, *limits(NPU=(GIB,))]
    before = (tmp_path / name).read_bytes()
    result = generate("-o", tmp_path / name, *flags)
    assert (result.status, (tmp_path / name).read_bytes()) == (2, before)
    assert "would destroy" in result.err


def test_a_stray_byte_survives_an_update(generate, tmp_path):
    entry = {"config": {"name": "caf?", "base_path": "/elsewhere", "target_device": "GPU"}}
    text = json.dumps({"model_config_list": [entry]})
    (file := tmp_path / "config.json").write_bytes(text.encode().replace(b"?", b"\xe9"))
    assert generate("-o", file, "--update", "--cores", 2).status == 0
    assert b'"caf\xe9"' in file.read_bytes()
