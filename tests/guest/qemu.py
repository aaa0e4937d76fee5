"""Running a command on an emulated machine with several nodes."""

import contextlib
import shlex
import subprocess

from harness.faults.workers import ROOT
from tests.guest.image import kernel, ram_disk

# Node 0 has CPUs 0-3 and node 1 has CPUs 4-7, each CPU a core of its own.
TWO_NODES = "-smp 8,sockets=2,cores=4,threads=1"
# The same CPUs are two cores with SMT. Node 2 has CPUs 8-11 and no memory, and is nearest to 1.
THREE_NODES_WITH_SMT = """
-smp 12,sockets=3,cores=2,threads=2 -numa node,nodeid=2,cpus=8-11
-numa dist,src=0,dst=1,val=21 -numa dist,src=0,dst=2,val=31 -numa dist,src=1,dst=2,val=15
"""
_COMMON = """
-accel tcg,thread=multi -machine q35 -cpu max,vendor=GenuineIntel -m 2G
-object memory-backend-ram,id=m0,size=1G -numa node,nodeid=0,cpus=0-3,memdev=m0
-object memory-backend-ram,id=m1,size=1G -numa node,nodeid=1,cpus=4-7,memdev=m1
-nodefaults -nic none -display none -no-reboot -serial file:console
-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
-virtfs local,path=.,mount_tag=out,security_model=none
"""
# The kernel must not move pages by itself, or it would mend what the checks look for.
_KERNEL_FLAGS = "console=ttyS0 quiet panic=-1 mitigations=off numa_balancing=disable"
# The emulated kernel now and then hangs before it starts the command. Only such a boot is repeated.
_BOOTS, _SECONDS_TO_START = 3, 90


def boot(machine, command, folder, seconds):
    """Returns the console and the command's output. The guest sees `folder` as /mnt."""
    (folder / "job").write_text(f"cd {shlex.quote(str(ROOT))} && {shlex.join(command)}\n")
    start = ["-kernel", kernel() / "vmlinuz", "-initrd", ram_disk(folder), "-append", _KERNEL_FLAGS]
    qemu = ["timeout", str(seconds), "qemu-system-x86_64", *(_COMMON + machine).split(), *start]
    for _ in range(_BOOTS):
        if _reaches_the_command(qemu, folder):
            break
    logs = [folder / "console", folder / "log"]
    return "\n".join(log.read_text(errors="replace") for log in logs if log.exists())


def _reaches_the_command(qemu, folder):
    """Run the guest to its end, or stop it early if the command's log does not appear."""
    with subprocess.Popen(qemu, cwd=folder, stdin=subprocess.DEVNULL) as guest:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                guest.wait(_SECONDS_TO_START)
            if started := (folder / "log").exists():
                guest.wait()
            return started
        finally:
            guest.terminate()
