"""Child cgroups of this process's own, for tests and benchmarks under real limits."""

import contextlib
import os
import time
import uuid
from pathlib import Path

from servepin._system.machine.cgroup import Cgroups
from servepin._system.machine.sysroot import Sysroot


class NoCgroups(Exception):
    """This user cannot make such a group here."""


class ChildCgroup:
    """Any of a cpuset, a quota in CPUs and a memory limit in bytes.

    Start a command inside with `[*group.prefix, ...]`.
    """

    def __init__(self, cpus=None, quota=None, memory=None):
        self._name = f"servepin-{uuid.uuid4().hex[:8]}"
        self._folders = {}
        try:
            if cpus is not None:
                self.set_cpus(cpus)
            if quota is not None:
                self.set_quota(quota)
            if memory is not None:
                self.set_memory(memory)
        except (OSError, IndexError) as error:
            self.remove()
            raise NoCgroups(f"cannot make a child cgroup: {error}") from None

    def _folder(self, controller):
        if controller not in self._folders:
            folder = Path("/", Cgroups(Sysroot()).folders(controller)[0], self._name)
            folder.mkdir(exist_ok=True)
            self._folders[controller] = folder
        return self._folders[controller]

    def set_cpus(self, cpus):
        folder = self._folder("cpuset")
        (folder / "cpuset.mems").write_text((folder.parent / "cpuset.mems").read_text())
        (folder / "cpuset.cpus").write_text(str(cpus))

    def set_quota(self, quota):
        folder, time_slice = self._folder("cpu"), int(quota * 100_000)
        if (folder / "cpu.max").exists():
            (folder / "cpu.max").write_text(f"{time_slice} 100000")
        else:
            (folder / "cpu.cfs_quota_us").write_text(str(time_slice))

    def _memory_file(self, in_v2, in_v1):
        folder = self._folder("memory")
        return folder / (in_v2 if (folder / "cgroup.controllers").exists() else in_v1)

    def set_memory(self, limit):
        self._memory_file("memory.max", "memory.limit_in_bytes").write_text(str(int(limit)))

    def peak_memory(self):
        return int(self._memory_file("memory.peak", "memory.max_usage_in_bytes").read_text())

    def add(self, pid):
        """Move a running process in. The memory that it has already stays charged where it is."""
        for folder in set(self._folders.values()):
            (folder / "cgroup.procs").write_text(str(pid))

    @property
    def prefix(self):
        script = 'while [ "$1" != -- ]; do echo $$ > "$1" || exit; shift; done; shift; exec "$@"'
        lists = {str(folder / "cgroup.procs") for folder in self._folders.values()}
        return ["/bin/sh", "-c", script, "sh", *lists, "--"]

    def remove(self):
        for folder in set(self._folders.values()):
            for _ in range(250):  # killed members take a moment to leave
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
                if not folder.exists():
                    break
                time.sleep(0.02)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()
