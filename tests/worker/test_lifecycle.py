"""A worker's states, and troubles that pass: races, descriptors, users and failures of its own."""

import contextlib
import errno
import logging
import os
import resource
import sys
import threading
import time
from unittest import mock

import pytest

import servepin
from harness.processes import report, settle, thread_masks, wait_for
from servepin._ledger import entries
from servepin._ledger.folder import Folder
from servepin._ledger.members import read_members, replan
from servepin._worker.placing import reconciler
from tests.support.remote import NOBODY, without_root
from tests.support.steps import Kept, codes, hold, leave, placement, ready, serve, skip, widths

pytestmark = pytest.mark.slow
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to play two users")


def state():
    return Kept.worker.state.name


def test_the_states_follow_the_calls(python, ledger):
    remote = python().join()
    assert remote(state) == "LOADING"
    remote(ready)
    assert remote(state) == "SERVING"
    remote(lambda: Kept.worker.stand_by())
    assert (remote(state), list(ledger.glob("*.worker"))) == ("STANDING_BY", [])
    remote(hold)
    remote(lambda: Kept.worker.stand_by())
    assert (remote(state), len(list(ledger.glob("*.worker")))) == ("SERVING", 1)
    remote(leave)
    remote(ready)
    assert (remote(state), list(ledger.glob("*.worker"))) == ("LEFT", [])


def is_a_worker_at_every_step_of_standing_by():
    """Another thread that found no worker would join a second time."""
    seen = set()
    sys.setprofile(lambda *_: seen.add(servepin.current_worker() is Kept.worker))
    Kept.worker.stand_by()
    sys.setprofile(None)
    return seen == {True}


def use_up_descriptors(seconds):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with contextlib.ExitStack() as files:
        with contextlib.suppress(OSError):
            while True:
                files.enter_context(open(os.devnull))
        time.sleep(seconds)


@pytest.fixture(params=["this release", "the first release"])
def release(request):
    """The environment of a worker, and whether it is free of the two races."""
    if request.param == "this release":
        return {}, True
    return {"PYTHONPATH": request.getfixturevalue("released")}, False


def test_standing_by_leaves_no_moment_for_a_second_join(python, release):
    env, is_mended = release
    assert python(**env).join()(is_a_worker_at_every_step_of_standing_by) == is_mended


def test_running_out_of_descriptors_for_a_second_changes_nothing(python, release):
    env, is_mended = release
    python().join(lend=False)
    remote = python(**env).join()
    remote(ready)
    time.sleep(0.7)
    remote(use_up_descriptors, 1.2)
    time.sleep(1.2)
    assert (remote(placement)["pinned"] and thread_masks(remote.pid) == {"1"}) == is_mended


def test_a_share_that_grows_while_there_are_no_descriptors_is_taken_afterwards(python):
    def grow_without_descriptors():
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        masks = Kept.worker.requests.masks
        place = masks.place

        def place_once_without_descriptors(cpus):
            masks.place = place
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            try:
                place(cpus)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)

        masks.place = place_once_without_descriptors

    other, remote = python().join(), python().join()
    settle((other, "0"), (remote, "1"))
    remote(grow_without_descriptors)
    other(leave)
    settle((remote, "0-1"))
    assert "mask-adopted" not in remote(codes)


def test_a_worker_that_joins_without_descriptors_is_placed_later(python):
    def join_without_descriptors():
        servepin.join().leave()  # so that its modules are loaded
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        Kept.worker = servepin.join()
        serve()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        return Kept.worker.placement.pinned

    python().join()
    remote = python()
    assert remote(join_without_descriptors) is False
    settle((remote, "1"))


def test_an_entry_that_cannot_be_opened_is_not_taken_for_dead(python, ledger):
    if len(without_root()) > 4:
        pytest.skip("workers here need the right to read any file")
    python().join()
    (entry,) = ledger.glob("*.worker")
    entry.chmod(0)
    assert python().join()(codes) == ["ledger-entry-unreadable"]
    assert entry.exists()


def test_files_that_take_the_numbers_of_closed_descriptors_are_left_alone(python, tmp_path):
    def close_all_and_open_own():
        numbers = [number for number in map(int, os.listdir("/proc/self/fd")) if number > 2]
        os.closerange(3, 4096)
        for number in numbers:
            opened = os.open(tmp_path / f"own-{number}", os.O_RDWR | os.O_CREAT)
            os.write(opened, b"mine" * 100)
            if opened != number:
                os.dup2(opened, number)
                os.close(opened)
        widths(3)
        return numbers

    other, remote = python().join(), python().join()
    other(ready)
    remote(widths)
    numbers = remote(close_all_and_open_own)
    remote(skip, 0)
    wait_for(lambda: len(report("status")[1]["workers"]) == 2 and 2 in remote(widths))
    remote(leave)
    assert len(numbers) >= 3
    for number in numbers:
        assert remote(os.lseek, number, 0, os.SEEK_CUR) == 400
        assert (tmp_path / f"own-{number}").read_bytes() == b"mine" * 100


def test_closing_all_descriptors_waits_for_a_file_that_servepins_thread_is_using(python):
    def close_all_in_the_middle_of_a_step():
        hold_share = reconciler.Reconciler.hold
        opened, closed = threading.Event(), threading.Event()

        def read_a_file_slowly(*_):
            reconciler.Reconciler.hold = hold_share
            descriptor = os.open(os.devnull, os.O_RDONLY)
            opened.set()
            time.sleep(0.3)
            os.close(descriptor)
            closed.set()

        reconciler.Reconciler.hold = read_a_file_slowly
        opened.wait()
        os.closerange(3, 4096)
        return closed.is_set()

    assert python().join()(close_all_in_the_middle_of_a_step)


@needs_root
def test_a_folder_that_servepin_creates_serves_a_second_user(python, tmp_path):
    folder = str(tmp_path / "new" / "ledger")
    first = python("sh", "-c", 'umask 077; exec "$@"', "sh", root=True, SERVEPIN_DIR=folder).join()
    second = python(SERVEPIN_DIR=folder).join()
    settle((first, "0"), (second, "1"))


@needs_root
def test_a_worker_that_changes_user_moves_to_that_users_private_folder(python):
    def folders():
        stats = {name: os.stat(f"/dev/shm/{name}") for name in os.listdir("/dev/shm")}
        return {name: (each.st_uid, each.st_mode & 0o7777) for name, each in stats.items()}

    def entries():
        return [name for name in os.listdir(f"/dev/shm/servepin-{NOBODY}") if ".worker" in name]

    private = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /dev/shm; exec "$@"', "sh"]
    remote = python(*private, root=True, SERVEPIN_DIR="").join(pin=True)
    remote(serve)
    remote(lambda: os.setuid(NOBODY))
    remote(skip, 0)
    assert remote(folders) == {"servepin-0": (0, 0o700), f"servepin-{NOBODY}": (NOBODY, 0o700)}
    assert len(remote(entries)) == 1
    assert "ledger-unusable" not in remote(codes)


def test_a_step_that_fails_is_made_again(python):
    def fail_once():
        masks = Kept.worker.requests.masks

        def place(_):
            del masks.place
            raise OSError(errno.EPERM, "Operation not permitted")

        masks.place = place

    remote = python().join()
    remote(fail_once)
    python().join()
    settle((remote, "0"))
    assert "was denied access" in remote(lambda: Kept.worker.findings[-1].message)


def test_each_distinct_failure_is_logged_once(python):
    def fail_in_two_ways():
        logged = []
        handler = logging.Handler()
        handler.emit = lambda record: logged.append(record.getMessage())
        logging.getLogger("servepin").addHandler(handler)
        for error in (KeyError("one"), KeyError("one"), ZeroDivisionError("two")):

            class Broken(servepin.pools.Pool):
                def resize(self, threads, error=error):
                    raise error

            Kept.worker.attach(Broken())
        return serve(), logged

    served, logged = python().join()(fail_in_two_ways)
    assert served == (2, [0, 1])
    assert [("KeyError" in line, "ZeroDivisionError" in line) for line in logged] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("level", ["", "debug"])
def test_debug_logging_gives_decisions_and_tracebacks(python, capfd, level):
    remote = python(SERVEPIN_LOG=level).join("a")
    remote(lambda: setattr(reconciler, "find_groups", None))
    remote(serve)
    printed = capfd.readouterr().err
    assert "[placement-failed]" in printed
    assert ("Traceback" in printed, "a is placed on cpus=0-1" in printed) == (bool(level),) * 2


def test_without_a_thread_of_its_own_a_worker_is_still_placed(python):
    def refuse_threads():
        def start(_):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = start

    python().join()
    remote = python()
    remote(refuse_threads)
    assert remote.join()(placement)["cpus"] == [1]
    assert thread_masks(remote.pid) == {"1"}


def list_member_keys(directory):
    return [entries.key_of(member.file) for member in read_members(directory)]


def list_planned_keys(directory):
    published, _ = replan(directory, servepin.read_machine().topology, None)
    return list(map(entries.key_of, published.assignments))


@pytest.mark.parametrize("list_keys", [list_member_keys, list_planned_keys])
def test_entry_that_is_replaced_during_read_is_found(python, ledger, list_keys):
    python().join("moving")
    read_if_alive, renamed = entries.read_if_alive, []

    def rename_then_read(directory, name):
        if not renamed:
            renamed.append((ledger / name).rename(ledger / f"{entries.key_of(name)}.000099.worker"))
        return read_if_alive(directory, name)

    with mock.patch.object(entries, "read_if_alive", rename_then_read):
        assert list_keys(Folder(os.environ)) == [entries.key_of(renamed[0].name)]


def test_descriptor_reused_for_directory_causes_no_finding(python):
    def serve_with_directory_as_plan_file():
        serve()  # only later requests read the plan through the open descriptor
        plan_path = os.path.join(os.environ["SERVEPIN_DIR"], "plan.1")
        directory = os.open("/", os.O_RDONLY)
        for descriptor in os.listdir("/proc/self/fd"):
            if os.path.realpath(f"/proc/self/fd/{descriptor}") == plan_path:
                os.dup2(directory, int(descriptor))
        serve()
        return codes()

    assert python().join()(serve_with_directory_as_plan_file) == []
