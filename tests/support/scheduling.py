"""A pytest plugin that divides the tests among xdist's processes.

A directory's tests share costly fixtures, so they run in one process. Those that measure CPU time
or a recovery time need an idle machine, so the other process pauses while they run.
"""

import fcntl
import functools
from pathlib import Path

import pytest

EXCLUSIVE_DIRECTORIES = {"bench", "doctor", "faults", "status"}
EXCLUSIVE_GROUP = "exclusive"


def get_group(item):
    directory = item.nodeid.split("/")[1]
    return EXCLUSIVE_GROUP if directory in EXCLUSIVE_DIRECTORIES else directory


@functools.cache
def open_lock_file(base_directory):
    return Path(base_directory).with_name("scheduling.lock").open("w")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group(item)))


@pytest.hookimpl(wrapper=True, tryfirst=True)  # so that the wait is outside the test's timeout
def pytest_runtest_protocol(item, nextitem):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    lock_file = open_lock_file(item.config.option.basetemp)
    is_exclusive = get_group(item) == EXCLUSIVE_GROUP
    fcntl.flock(lock_file, fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH)
    try:
        return (yield)
    finally:
        if not (is_exclusive and nextitem and get_group(nextitem) == EXCLUSIVE_GROUP):
            fcntl.flock(lock_file, fcntl.LOCK_UN)
