"""Reading /proc: a process that is gone, one that is denied, and a fault are three things."""

import errno
import os
from unittest import mock

import pytest

from servepin import ServepinError
from servepin._observe.proc import files, processes
from servepin._observe.unjoined import python_version, reason_for

NO_SUCH_PID = 1 << 30


def failing(number):
    return mock.patch("builtins.open", side_effect=OSError(number, os.strerror(number)))


def test_a_process_that_is_gone_gives_nothing():
    assert processes.read_stat(NO_SUCH_PID) is None
    assert processes.masks(NO_SUCH_PID) == processes.environment(NO_SUCH_PID) == {}
    assert processes.open_files(NO_SUCH_PID) == []


def test_a_denied_file_is_not_taken_for_an_empty_one():
    with failing(errno.EACCES), pytest.raises(files.Denied):
        processes.environment(1)


@pytest.mark.parametrize("number", [errno.EMFILE, errno.EIO])
def test_a_fault_is_not_taken_for_a_process_that_has_ended(number):
    with failing(number), pytest.raises(ServepinError, match=os.strerror(number)):
        processes.read_stat(1)


def test_each_field_of_stat_is_read_from_its_place():
    fields = ["T", *map(str, range(4, 53))]  # each holds its own number
    stat = processes.parse_stat(f"1 (a) R (b) {' '.join(fields)}", "1/stat")
    assert stat == ("a) R (b", "T", 4, (14 + 15) / os.sysconf("SC_CLK_TCK"), 20, 39)
    assert processes.read_stat(os.getpid()).parent == os.getppid()


def test_a_malformed_stat_is_named():
    with pytest.raises(ServepinError, match="/proc/1/stat holds"):
        processes.parse_stat("1 (a) R 0", "1/stat")


@pytest.mark.parametrize(
    ("executable", "libraries", "version"),
    [
        ("/usr/bin/python3.8", [], (3, 8)),
        ("/usr/bin/python3.13t", [], (3, 13)),
        ("/opt/bin/python", [], ()),
        ("/opt/triton_python_backend_stub", ["/lib/libpython3.12.so.1.0"], (3, 12)),
        ("/usr/bin/java", ["/lib/libc.so.6"], None),
    ],
)
def test_python_is_found_by_its_executable_or_its_library(executable, libraries, version):
    assert python_version(executable, libraries) == version


@pytest.mark.parametrize(
    ("python", "ledger", "words"),
    [((3, 8), "", "Python 3.8"), ((3, 9), "/proc/none", "does not exist"), ((3, 9), "", "outside")],
)
def test_reasons_for_a_process_that_computes_with_a_known_runtime(python, ledger, words):
    environ = {"PYTHONPATH": "/x/servepin/_runtimes/site", "SERVEPIN_DIR": ledger}
    libraries = ["/x/torch/lib/libtorch_cpu.so"]
    assert words in reason_for(["gunicorn"], environ, libraries, python, computing=True).cause
