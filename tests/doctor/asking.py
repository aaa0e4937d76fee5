"""Ask the doctor, and do what its fix says."""

import contextlib
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.processes import report


def findings(*pids):
    """By code."""
    status, seen = report("doctor", *pids)
    assert status == 0
    return {each["code"]: each for each in reversed(seen["findings"])}


def warnings(*pids):
    return {code: each for code, each in findings(*pids).items() if each["severity"] != "note"}


def assert_all_clear(*pids):
    status, seen = report("doctor", *pids)
    assert (status, seen["verdict"]) == (0, "clear"), seen


def first_way(finding):
    return finding["fix"].split(", or ")[0]


def settings(fix):
    """The NAME=VALUE pairs in a fix."""
    found = dict(re.findall(r"\b([A-Za-z_]+)=(\w+)", fix))
    assert found, fix
    return found


def run_prefix(fix):
    """The words that the fix puts in front of the server's command, if any."""
    match = re.search("`(servepin run .*?) COMMAND`", fix)
    return [sys.executable, "-m", *match[1].split()] if match else []


@contextlib.contextmanager
def clients(*requests):
    """A client for each function, that calls it without pause."""
    stop = threading.Event()

    def repeat(request):
        while not stop.is_set():
            request()

    with ThreadPoolExecutor(len(requests)) as pool:
        running = [pool.submit(repeat, request) for request in requests]
        try:
            yield
        finally:
            stop.set()
    for client in running:
        client.result()
