"""Moving helper threads, on the real kernel. The guest tests do the same with larger teams."""

import os
import subprocess
import threading

from servepin._system.kernel.affinity import is_own_thread
from servepin._worker.serving.masks import ThreadMasks


def test_an_ended_helpers_id_does_not_move_the_process_that_has_it_now():
    masks = ThreadMasks()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        before = os.sched_getaffinity(other.pid)
        masks.own = frozenset([min(before)])
        masks.widen_helpers([other.pid], frozenset([max(before)]))
        assert (os.sched_getaffinity(other.pid), masks.helpers_away) == (before, False)


def test_the_threads_of_this_process_are_its_own():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    answers = [is_own_thread(each) for each in (thread.native_id, os.getpid(), os.getppid())]
    done.set()
    assert answers == [True, True, False]
