import pytest

from servepin import read_machine
from servepin._observe.proc import files as proc_files
from servepin._observe.proc import memory
from servepin._system.machine.sysroot import Sysroot
from tests.support.machines import write_files, write_machine


def test_memory_is_anonymous_pages_of_each_size():
    lines = [
        "7f00 prefer (many):0-1 anon=30 dirty=30 N0=10 N1=20 kernelpagesize_kB=4\n",
        "7f10 default file=/anon_hugepage huge anon=1 N1=1 kernelpagesize_kB=2048\n",
        "7f20 default file=/lib/libc.so.6 mapped=99 N0=99 kernelpagesize_kB=4\n",
        "7f30 default\n",
    ]
    assert memory.memory_by_node(lines) == {0: 10 << 12, 1: (20 << 12) + (2 << 20)}


def test_libraries_keep_spaces_and_outlive_their_files():
    line = "7f00-7f01 r-xp 00000000 08:01 12    /my env/libgomp.so.1 (deleted)\n"
    assert memory.libraries([line, "7f02-7f03 rw-p 0 00:00 0\n"]) == {"/my env/libgomp.so.1"}


def test_maps_are_not_read_past_the_deadline():
    with pytest.raises(TimeoutError):
        list(proc_files.lines_until("self/maps", 0))


@pytest.mark.parametrize(
    ("files", "environ", "nodes"),
    [
        (["/dev/nvidiactl"], {}, ""),
        (["/dev/nvidia0"], {}, "1"),
        (["/dev/nvidia0", "/dev/nvidia1"], {}, "0-1"),
        (["/dev/nvidia0", "/dev/nvidia1"], {"CUDA_VISIBLE_DEVICES": "GPU-a"}, "0"),
        (["/dev/nvidia7"], {}, "0-1"),
    ],
)
def test_a_gpu_is_found_by_its_device_file(tmp_path, files, environ, nodes):
    write_machine(tmp_path, nodes=2, gpu_nodes=(0, 1))
    information = {
        "0000:01:00.0/information": "GPU UUID: \t GPU-a\nDevice Minor: \t 1",
        "0000:02:00.0/information": "GPU UUID: \t GPU-b\nDevice Minor: \t 0",
    }
    write_files(tmp_path / "proc/driver/nvidia/gpus", information)
    gpus = read_machine(tmp_path).gpus
    assert str(memory.gpu_nodes(Sysroot(str(tmp_path)), gpus, files, environ)) == nodes
