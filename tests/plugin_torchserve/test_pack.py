"""`servepin pack torchserve`."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from harness.processes import process_group, servepin, wait_for
from servepin_torchserve.worker.allocator import find_library
from tests.plugin_torchserve.archives import HANDLERS
from tests.support.machines import write_files

pytestmark = pytest.mark.slow


@pytest.fixture
def pack(tmp_path):
    (tmp_path / "h.py").write_text((HANDLERS / "pinned.py").read_text())
    return lambda *flags, name="m", handler="h.py": servepin(
        "pack", "torchserve", "--model-name", name, "--handler", handler, *flags, cwd=tmp_path
    )


def test_the_archive_joins_where_nothing_is_installed(pack, tmp_path):
    write_files(
        tmp_path, {"a b/vocab.txt": "v", "labels.json": "{}", "site/sitecustomize.py": "X=1"}
    )
    assert pack("--extra-files", "a b,labels.json").returncode == 0
    zipfile.ZipFile(tmp_path / "m.mar").extractall(tmp_path / "out")
    assert (tmp_path / "out/vocab.txt").exists()
    assert (tmp_path / "out/labels.json").exists()
    code = "import sitecustomize as s, servepin, threadpoolctl; print(s.X, servepin.join().active)"
    env = {**os.environ, "PYTHONPATH": "out:site"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=tmp_path, env=env, capture_output=True
    )
    assert done.stdout == b"1 True\n", done.stderr


def test_a_stock_handler_is_mixed_in(pack, tmp_path):
    assert pack(handler="image_classifier").returncode == 0
    source = zipfile.ZipFile(tmp_path / "m.mar").read("pinned_image_classifier.py")
    assert b"(PinnedHandler, ImageClassifier)" in source


@pytest.mark.parametrize(
    ("config", "status", "words"),
    [
        ("servepin:\n  coers: 2\n", 1, "'coers'"),
        ("servepin:\n  allocator: fast\n", 1, "jemalloc"),
        ("servepin:\ncores: 2\n", 1, "not indented"),
        ("", 2, "holds no settings"),
        ("a: [", 2, "not YAML"),
    ],
)
def test_a_bad_config_leaves_the_old_archive(pack, tmp_path, config, status, words):
    write_files(tmp_path, {"c.yaml": config, "m.mar": "old"})
    done = pack("-c", "c.yaml", "--force")
    assert (done.returncode, words in done.stderr) == (status, True)
    assert (tmp_path / "m.mar").read_text() == "old\n"
    assert not list(tmp_path.glob(".servepin-*"))


def test_a_config_saved_on_windows_is_packed_clean(pack, tmp_path):
    (tmp_path / "c.yaml").write_bytes("servepin:\r\n  cores: 2\r\n".encode("utf-16"))
    assert pack("-c", "c.yaml").returncode == 0
    assert zipfile.ZipFile(tmp_path / "m.mar").read("c.yaml") == b"servepin:\n  cores: 2\n"


@pytest.mark.parametrize(("text", "warns"), [("café".encode(), False), (b"caf\xc3\xa9 \xe9", True)])
def test_a_configs_text_and_stray_bytes_are_packed_as_they_are(pack, tmp_path, text, warns):
    (tmp_path / "c.yaml").write_bytes(b"label: " + text + b"\n")
    done = pack("-c", "c.yaml")
    assert (done.returncode, "not UTF-8 (line 1)" in done.stderr) == (0, warns)
    assert zipfile.ZipFile(tmp_path / "m.mar").read("c.yaml") == b"label: " + text + b"\n"


@pytest.mark.parametrize(
    ("handler", "in_manifest", "may_subclass"),
    [
        ("plain_class.py", "plain_class.py", True),
        ("plain_function.py", "plain_function.py", False),
        ("plain_function.py:handle", "plain_function:handle", False),
    ],
)
def test_only_a_class_is_told_to_subclass(pack, tmp_path, handler, in_manifest, may_subclass):
    done = pack(handler=HANDLERS / handler)
    assert "servepin run" in done.stderr
    assert ("PinnedHandler" in done.stderr) == may_subclass
    manifest = json.loads(zipfile.ZipFile(tmp_path / "m.mar").read("MAR-INF/MANIFEST.json"))
    assert manifest["model"]["handler"] == in_manifest


def test_replacing_an_archive_keeps_its_mode_and_never_destroys_an_input(pack, tmp_path):
    (tmp_path / "m.mar").write_text("old")
    (tmp_path / "m.mar").chmod(0o640)
    assert "destroy" in pack("--force", "--serialized-file", "m.mar").stderr
    assert (tmp_path / "m.mar").read_text() == "old"
    assert pack("--force", "--extra-files", ".").returncode == 0
    assert (tmp_path / "m.mar").stat().st_mode & 0o777 == 0o640
    names = zipfile.ZipFile(tmp_path / "m.mar").namelist()
    assert not [name for name in names if name == "m.mar" or ".servepin-" in name]


def test_sigterm_leaves_nothing_in_the_store(pack, tmp_path):
    (tmp_path / "w.pt").write_bytes(os.urandom(1 << 20) * 64)
    flags = ["--model-name=m", "--handler=h.py", "--serialized-file=w.pt", "--export-path=store"]
    command = [sys.executable, "-m", "servepin", "pack", "torchserve", *flags]
    (tmp_path / "store").mkdir()
    with process_group(command, cwd=tmp_path) as process:
        wait_for(lambda: any(tmp_path.glob("store/.servepin-*/work/m.mar")), 120)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert list((tmp_path / "store").iterdir()) == []


def test_bad_usage_is_named(pack):
    assert "name" in pack(name="../m").stderr
    assert "absent.py" in pack(handler="absent.py").stderr
    assert "absent" in pack("--extra-files", "absent").stderr
    assert pack().returncode == 0
    assert "--force" in pack().stderr


def test_allocators_are_found_on_red_hats_paths(tmp_path):
    write_files(tmp_path, {"usr/lib64/libjemalloc.so.2": ""})
    assert find_library("jemalloc", tmp_path) == tmp_path / "usr/lib64/libjemalloc.so.2"
    assert find_library("tcmalloc", tmp_path) is None
