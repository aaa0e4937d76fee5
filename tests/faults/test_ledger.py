"""A ledger that cannot be trusted or used: the worker serves, and warns once."""

import os
import shutil
from pathlib import Path

import pytest

from harness.faults.ledgers import other_version, private_mounts
from harness.faults.program import digest
from harness.processes import wait_for

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def serves(member):
    return member.call("request", 7, 0)[0] == digest(7)


def ledger_warnings(member):
    return [code for code in member.warnings() if code.startswith("ledger-")]


@pytest.fixture
def with_default_folder(group, two_cpus, monkeypatch, _namespaces):
    """A worker that has yet to join, and where its default folder is, on a private /dev/shm."""
    monkeypatch.delenv("SERVEPIN_DIR")
    member = group.start([*private_mounts("/dev/shm"), *two_cpus])
    member.call("heap_blocks")  # by now the mount is there
    return member, Path(f"/proc/{member.pid}/root/dev/shm/servepin-0")


def of_another_user(folder):
    folder.mkdir(0o700)
    os.chown(folder, NOBODY, NOBODY)
    return folder


def open_to_all(folder):
    folder.mkdir()
    folder.chmod(0o777)
    return folder


def a_symlink(folder):
    folder.with_name("elsewhere").mkdir(0o700)
    folder.symlink_to("elsewhere")
    return folder.with_name("elsewhere")


def test_the_default_folder_is_private(with_default_folder):
    member, folder = with_default_folder
    member.call("join")
    assert member.call("placement").pinned
    assert [path for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    "plant", [pytest.param(of_another_user, marks=as_root), open_to_all, a_symlink]
)
def test_a_default_folder_that_is_not_our_own_is_left_alone(with_default_folder, plant):
    member, folder = with_default_folder
    target = plant(folder)
    member.call("join")
    assert serves(member)
    assert not member.call("placement").pinned
    assert member.warnings() == ["ledger-unusable"]
    assert list(target.iterdir()) == []


@pytest.mark.slow
def test_a_default_folder_swapped_under_a_worker_is_left_alone(with_default_folder):
    member, folder = with_default_folder
    member.call("join")
    assert serves(member)
    folder.rename(folder.with_name("former"))
    target = a_symlink(folder)
    wait_for(member.warnings)
    member.call("request", 0, 1.2)  # longer than two of its checks
    assert list(target.iterdir()) == []


def test_a_worker_of_another_version_is_reported_and_its_files_are_kept(group, two_cpus, ledger):
    ledger.mkdir()
    with other_version(ledger) as files:
        before = [file.read_bytes() for file in files]
        member = group.start(two_cpus)
        member.call("join")
        assert serves(member)
        assert member.warnings() == ["ledger-entry-unreadable"]
        assert [file.read_bytes() for file in files] == before


@pytest.mark.slow
def test_a_ledger_deleted_again_and_again_is_one_warning(group, two_cpus, ledger):
    member = group.start(two_cpus)
    member.call("join")
    for _ in range(3):
        shutil.rmtree(ledger, ignore_errors=True)
        wait_for(lambda: serves(member) and list(ledger.glob("*.worker")))
    assert len(wait_for(lambda: ledger_warnings(member))) == 1


@pytest.mark.parametrize("obstacle", [os.mkdir, os.mkfifo, lambda path: path.symlink_to("other")])
@pytest.mark.parametrize("name", ["plan.1", "board.1", "stray.worker"])
def test_something_else_in_a_files_place_fails_no_request(group, two_cpus, ledger, name, obstacle):
    ledger.mkdir()
    (ledger / "other").write_text("untouched")
    obstacle(ledger / name)
    member = group.start(two_cpus)
    member.call("join")
    assert serves(member)
    assert member.warnings() == ([] if name == "stray.worker" else ["ledger-unusable"])
    assert (ledger / "other").read_text() == "untouched"
