"""Snapshots: the round trip, the ways people pack them, and the limits."""

import gzip
import io
import os
import random
import shutil
import tarfile

import pytest

from servepin import ServepinError, read_machine
from servepin._system.machine import recording, snapshot
from tests.support.machines import write_files, write_machine


@pytest.fixture
def folder(tmp_path):
    limits = {"cpuset": "1-6", "mask": "2-7", "quota": 2.5, "memory_limit": 1 << 30}
    return write_machine(tmp_path / "my host", nodes=2, cores=2, smt=2, gpu_nodes=[1], **limits)


def archive_of(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO())
    return path


def test_round_trip(folder, tmp_path):
    recording.save_snapshot(str(tmp_path / "saved"), str(folder))
    assert read_machine(tmp_path / "saved") == read_machine(folder)


def test_other_mounts_are_left_out(folder, tmp_path):
    with open(folder / "proc/self/mountinfo", "a") as mounts:
        mounts.write("40 20 8:1 / /home/private rw - ext4 /dev/sda1 rw\n")
    recording.save_snapshot(str(tmp_path / "saved"), str(folder))
    assert b"private" not in gzip.decompress((tmp_path / "saved").read_bytes())


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("top", [".", "my host", "home/me/host"])
def test_as_people_pack_it(folder, tmp_path, mode, top):
    with tarfile.open(tmp_path / "HOST.TGZ", mode) as archive:
        archive.addfile(tarfile.TarInfo("._left by macOS"))
        archive.add(folder, top)
    assert read_machine(tmp_path / "HOST.TGZ") == read_machine(folder)


def test_a_folder_around_the_folder(folder):
    assert read_machine(folder.parent) == read_machine(folder)


def test_files_saved_on_windows(folder):
    expected = read_machine(folder)
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_machine(folder) == expected


def test_links_inside_are_followed(folder, tmp_path):
    expected, device = read_machine(folder), folder / "sys/bus/pci/devices/0000:01:00.0"
    shutil.move(device, folder / "sys/devices/card")
    device.symlink_to("../../../devices/card")
    packed = shutil.make_archive(tmp_path / "links", "gztar", folder)
    assert read_machine(packed) == expected


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("../escaped", {}, "outside its folder"),
        ("sys/../../escaped", {}, "outside its folder"),
        ("/escaped", {}, "outside its folder"),
        ("sys", {"type": tarfile.SYMTYPE, "linkname": "/escaped"}, "outside its folder"),
        ("a/b", {"type": tarfile.SYMTYPE, "linkname": "../../escaped"}, "outside its folder"),
        ("a", {"type": tarfile.LNKTYPE, "linkname": "../escaped"}, "outside its folder"),
        ("sys", {"type": tarfile.SYMTYPE, "linkname": "sys"}, "lists no CPUs"),
        pytest.param("a/" * 600, {}, "over 1024 characters", id="deep"),
    ],
)
def test_refused_members(tmp_path, name, fields, cause):
    with pytest.raises(ServepinError, match=cause):
        read_machine(archive_of(tmp_path / "bad.tar.gz", (name, fields)))
    assert [path.name for path in tmp_path.iterdir()] == ["bad.tar.gz"]


@pytest.mark.slow
def test_an_archive_of_gigabytes_is_refused(tmp_path):
    member = tarfile.TarInfo("zeros")
    member.size = 4 << 30
    data = gzip.compress(member.tobuf()) + gzip.compress(bytes(4 << 20)) * 1024
    (tmp_path / "large").write_bytes(data)
    with pytest.raises(ServepinError, match="unpacks to over 256 MiB"):
        read_machine(tmp_path / "large")


def test_too_many_members_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_MEMBERS", 3)
    with pytest.raises(ServepinError, match="over 3 members"):
        read_machine(archive_of(tmp_path / "many", *[(name, {}) for name in "abcd"]))


def test_a_later_format_is_refused(folder):
    with pytest.raises(ServepinError, match="Upgrade servepin"):
        read_machine(write_files(folder, {"servepin-snapshot": 2}))


def test_damage_gives_a_machine_or_our_own_error(folder, tmp_path):
    path, rng, refused = tmp_path / "saved", random.Random(0), 0
    recording.save_snapshot(str(path), str(folder))
    whole = gzip.decompress(path.read_bytes())
    filled = [index for index, byte in enumerate(whole) if byte]
    for _ in range(150):
        data = bytearray(whole)
        for index in rng.sample(filled, 3):
            data[index] = rng.choice(b"\0\xff-9, x")
        packed = gzip.compress(data, 1)
        path.write_bytes(rng.choice([packed, packed, packed[: len(packed) // 2]]))
        try:
            assert read_machine(path).limits.cpus
        except ServepinError:
            refused += 1
    assert 0 < refused < 150


def test_a_snapshot_can_be_written_to_a_pipe(folder, tmp_path):
    reading, writing = os.pipe()
    recording.save_snapshot(f"/proc/self/fd/{writing}", str(folder))
    os.close(writing)
    with open(reading, "rb") as pipe:
        (tmp_path / "saved").write_bytes(pipe.read())
    assert read_machine(tmp_path / "saved") == read_machine(folder)
