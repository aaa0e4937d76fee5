"""Making a snapshot, by recording the files that reading the machine touches."""

from __future__ import annotations

import io
import tarfile
from pathlib import Path

from ..._base.findings import ServepinError
from ..._base.writing import write_file
from .reader import MachineReader
from .snapshot import FORMAT, FORMAT_FILE
from .sysroot import Sysroot
from .topology import CPU


class _Recorder(Sysroot):
    def __init__(self, base: str) -> None:
        super().__init__(base)
        self.files: dict[str, str] = {}

    def read(self, path: str) -> str | None:
        text = super().read(path)
        if text is not None:
            self.files[path] = text
        return text


def save_snapshot(path: str, base: str = "/") -> int:
    """Write the files that reading the machine touches, and return how many there are."""
    root = _Recorder(base)
    machine = MachineReader(root).machine()
    files = root.files
    files[FORMAT_FILE] = str(FORMAT)
    files[f"{CPU}/online"] = str(machine.topology.online)
    files["proc/self/status"] = f"Cpus_allowed_list:\t{machine.limits.cpus}"
    if machine.limits.shared_host:
        files["proc/self/cgroup"] = (
            files.get("proc/self/cgroup", "") + "\n0:name=servepin:/kubepods"
        )
    for name in {"proc/self/mountinfo", "proc/mounts"} & set(files):
        # Other mounts say nothing of CPUs, and their paths may be private.
        lines = files[name].splitlines()
        files[name] = "\n".join(line for line in lines if " cgroup" in line or " cpuset " in line)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in sorted(files.items()):
            data = text.encode("utf-8", "surrogateescape") + b"\n"
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    _write(path, packed.getvalue())
    return len(files)


def _write(path: str, data: bytes) -> None:
    """A pipe such as /dev/stdout is written to directly, since there is no file to replace."""
    try:
        if Path(path).is_fifo() or Path(path).is_char_device():
            Path(path).write_bytes(data)
        else:
            write_file(path, data)
    except OSError as error:
        raise ServepinError(f"Cannot write {path}: {error.strerror}.", "Name a file.") from None
