"""Writes are whole or not at all, and leave everything else as it was."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness.processes import process_group
from servepin import ServepinError
from servepin.files import Writes, write_file

BEFORE = {"config": "old", "1": None, "1/model": "old", "1/extra": "old"}
AFTER = {"config": "new", "1": None, "1/model": "new"}
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root, to play several users")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "m/1").mkdir(parents=True)
    for name in filter(BEFORE.get, BEFORE):
        (tmp_path / "m" / name).write_text("old")
    return tmp_path / "m"


def contents(folder):
    paths = folder.rglob("*")
    return {str(p.relative_to(folder)): p.read_text() if p.is_file() else None for p in paths}


def replace_both(folder, writes):
    writes.file(folder / "config", "new")
    (writes.folder(folder / "1") / "model").write_text("new")


def test_files_and_folders_are_replaced_and_keep_their_modes(folder):
    (folder / "config").chmod(0o640)
    (folder / "1").chmod(0o2750)
    with Writes() as writes:
        replace_both(folder, writes)
    assert contents(folder) == AFTER
    assert [(folder / name).stat().st_mode & 0o7777 for name in ("config", "1")] == [0o640, 0o2750]


def test_a_new_file_or_folder_gets_the_usual_mode(folder):
    with Writes(parents=True) as writes:
        writes.file(folder / "a/config", "new")
        writes.folder(folder / "a/1")
    for name in ("config", "1"):
        assert (folder / "a" / name).stat().st_mode == (folder / name).stat().st_mode


def test_a_failure_in_the_block_changes_nothing(folder):
    def fill_the_disk():
        with Writes(parents=True) as writes:
            replace_both(folder, writes)
            writes.file(folder / "a/b/c", "new")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ServepinError, match=r"Cannot write .*a/b/c: No space"):
        fill_the_disk()
    assert contents(folder) == BEFORE


def test_a_failure_of_the_last_rename_undoes_the_others(folder, monkeypatch):
    def replace(draft, target, plain=Path.replace):
        if target.name == "extra":
            raise OSError(errno.EBUSY, "Device or resource busy")
        return plain(draft, target)

    def write_all():
        with Writes() as writes:
            writes.file(folder / "config", "new", backup=True)
            writes.file(folder / "added", "new")
            writes.folder(folder / "1")
            writes.file(folder.parent / "extra", "new")

    (folder.parent / "extra").touch()
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(ServepinError, match="extra: it is a mount point"):
        write_all()
    assert contents(folder) == BEFORE


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_replaced(folder, link):
    link(folder / "1/model", folder.parent / "alias")
    with pytest.raises(ServepinError, match="would destroy"):
        write_file(folder.parent / "alias", "new", inputs=[folder / "1/model"])
    with (
        pytest.raises(ServepinError, match="would destroy"),
        Writes(inputs=[folder / "1/model"]) as w,
    ):
        w.folder(folder / "1")
    assert contents(folder) == BEFORE


def test_a_link_is_written_through(folder):
    (folder.parent / "link").symlink_to(folder / "config")
    write_file(folder.parent / "link", "new", inputs=[folder])
    assert (folder.parent / "link").is_symlink()
    assert (folder / "config").read_text() == "new"


def test_no_backup_replaces_another_and_equal_text_is_not_written(folder):
    path = folder / "config"
    backups = [write_file(path, text, backup=True) for text in ("second", "third")]
    assert [backup.read_text() for backup in backups] == ["old", "second"]
    inode = path.stat().st_ino
    assert (write_file(path, "third", backup=True), path.stat().st_ino) == (None, inode)


@pytest.mark.parametrize(("name", "cause"), [("1", "not a regular file"), ("a/b", "No such file")])
def test_a_bad_target_is_named(folder, name, cause):
    with pytest.raises(ServepinError, match=f"m/{name}.*{cause}"):
        write_file(folder / name, "new")


@contextlib.contextmanager
def as_user(user, groups):
    before = os.getgroups()
    os.setgroups(groups)
    os.setresgid(user, user, 0)
    os.setresuid(user, user, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(before)


@needs_root
def test_the_group_is_kept_or_the_write_is_refused():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        os.chmod(name, 0o777)
        path = Path(name, "config")
        path.write_text("old")
        path.chmod(0o660)
        os.chown(path, 61002, 61003)
        write_file(path, "by root")
        assert (path.stat().st_uid, path.stat().st_gid) == (61002, 61003)
        with as_user(61001, [61003]):
            write_file(path, "by a member")
        assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (61003, 0o660)
        with as_user(61001, []), pytest.raises(ServepinError, match="would lose its group"):
            write_file(path, "by its owner")
        with as_user(61004, []), pytest.raises(ServepinError, match="read-only"):
            write_file(path, "by a stranger")
        assert contents(Path(name)) == {"config": "by a member"}


@contextlib.contextmanager
def halfway(folder):
    command = [sys.executable, Path(__file__).with_name("slow_writer.py"), folder]
    with process_group(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"halfway\n"
        yield writer


def test_sigterm_leaves_no_litter(folder):
    with halfway(folder) as writer:
        writer.terminate()
        assert writer.wait(60) == -signal.SIGTERM
    assert contents(folder) == BEFORE


def test_the_next_write_removes_what_a_killed_one_left(folder):
    with halfway(folder) as writer:
        writer.kill()
    assert contents(folder).items() > BEFORE.items()
    write_file(folder / "config", "old")
    assert contents(folder) == BEFORE


def test_a_write_in_progress_is_not_taken_for_litter(folder):
    with halfway(folder) as writer:
        write_file(folder / "config", "between")
        writer.communicate(b"\n")
    assert contents(folder) == AFTER
