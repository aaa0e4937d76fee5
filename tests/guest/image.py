"""Debian's kernel, unpacked under .cache/, and an initial RAM disk that enters the host's files."""

import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.faults.workers import ROOT

TOOLS = ("qemu-system-x86_64", "apt-get", "dpkg-deb", "busybox", "cpio", "depmod", "modprobe")
_CACHE = ROOT / ".cache" / "guest"


def _output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def kernel():
    """A folder with `vmlinuz`, and `modules/` named in the order in which they load."""
    if not _CACHE.exists():
        _CACHE.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE.parent) as scratch:
            _fetch(Path(scratch)).rename(_CACHE)
    return _CACHE


def _fetch(scratch):
    depends = _output("apt-cache", "depends", "linux-image-amd64")
    package, version = re.search(r"linux-image-(\d\S+)", depends).group(0, 1)
    _output("apt-get", "download", package, cwd=scratch)
    tree, kept = scratch / "tree", scratch / "kept"
    _output("dpkg-deb", "--extract", next(scratch.glob("*.deb")), tree)
    if not (tree / "lib").exists():
        (tree / "lib").symlink_to("usr/lib")
    _output("depmod", "-b", tree, version)
    wanted = ("virtio_pci", "9pnet_virtio", "9p")
    steps = _output("modprobe", "-d", tree, "-S", version, "--show-depends", "-a", *wanted)
    (kept / "modules").mkdir(parents=True)
    for order, path in enumerate(dict.fromkeys(re.findall(r"^insmod (.+?) *$", steps, re.M))):
        module = Path(path).read_bytes()
        module = lzma.decompress(module) if path.endswith(".xz") else module
        (kept / "modules" / f"{order:02d}.ko").write_bytes(module)
    shutil.copy(tree / "boot" / f"vmlinuz-{version}", kept / "vmlinuz")
    return kept


def ram_disk(folder):
    tree, disk = folder / "tree", folder / "initrd"
    shutil.copytree(kernel() / "modules", tree / "modules")
    shutil.copy(shutil.which("busybox"), tree / "busybox")
    shutil.copyfile(Path(__file__).with_name("init"), tree / "init")
    (tree / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    _output("cpio", "-o", "-H", "newc", "-O", disk, input=names, cwd=tree)
    return disk
