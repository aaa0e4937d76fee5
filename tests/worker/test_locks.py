"""A signal handler's exception never leaves one of servepin's locks acquired."""

import signal
import sys

import pytest

from servepin._base.locks import create_lock


def count_leaked_acquisitions():
    def raise_timeout(*_):
        raise TimeoutError

    def acquire_repeatedly(lock):
        signal.setitimer(signal.ITIMER_REAL, 0.0001)
        while True:
            with lock:
                pass

    signal.signal(signal.SIGALRM, raise_timeout)
    leak_count = 0
    for lock in (create_lock() for _ in range(1000)):
        try:
            acquire_repeatedly(lock)
        except TimeoutError:
            leak_count += lock._is_owned()
    return leak_count


@pytest.mark.skipif(sys.version_info < (3, 10), reason="Python 3.9 can skip any __exit__")
def test_interrupted_with_statement_releases_lock(python):
    assert python()(count_leaked_acquisitions) == 0
