"""Affinity masks that the program, or the kernel, changes under a worker."""

import os
import threading
import time

from harness.processes import settle, thread_masks, wait_for
from tests.support.steps import Kept, codes, placement, serve, skip


def start_thread_on(cpus):
    thread = threading.Thread(target=time.sleep, args=(99,), daemon=True)
    thread.start()
    os.sched_setaffinity(thread.native_id, cpus)
    Kept.thread = thread.native_id


def test_a_mask_that_the_program_narrows_is_its_limit_until_it_is_restored(python):
    remote = python().join()
    remote(os.sched_setaffinity, 0, {1})
    settle((remote, "1"))
    assert (remote(serve), remote(codes)) == ((1, [1]), ["mask-adopted"])
    remote(os.sched_setaffinity, 0, {0, 1})
    wait_for(lambda: remote(placement)["threads"] == 2)
    settle((remote, "0-1"))


def test_a_mask_that_a_forked_child_chooses_is_its_limit(python):
    def fork_and_choose():
        if not (pid := os.fork()):
            os.sched_setaffinity(0, {0})
            os._exit(serve() != (1, [0]))
        return os.waitpid(pid, 0)[1]

    assert python().join()(fork_and_choose) == 0


def test_a_mask_that_is_reset_to_all_cpus_is_set_again(python):
    python().join()
    remote = python().join()
    os.sched_setaffinity(remote.pid, {0, 1})
    settle((remote, "1"))
    assert remote(codes) == []


def test_a_mask_outside_the_cpus_option_is_replaced_with_a_warning(python):
    remote = python().join(cpus=1)
    os.sched_setaffinity(remote.pid, {0})
    settle((remote, "1"))
    wait_for(lambda: remote(codes) == ["mask-replaced"])


def test_one_thread_may_stay_on_part_of_the_share(python):
    remote = python().join()
    remote(start_thread_on, {1})
    time.sleep(0.6)
    remote(skip, 0)
    assert (thread_masks(remote.pid), remote(codes)) == ({"0-1", "1"}, [])


def test_a_thread_on_a_neighbours_core_is_moved_back_with_a_warning(python):
    python().join()
    remote = python().join()
    remote(start_thread_on, {0})
    settle((remote, "1"))
    wait_for(lambda: remote(codes) == ["mask-replaced"])
