"""Faults that strike workers and their ledger from outside. `program_kinds` has the others.

Each takes a fleet whose plan is right, and leaves it so.
Most also change the membership, since a plan that need not change is right by doing nothing.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from harness.faults.fleet import FEWEST
from harness.faults.ledgers import other_version

KINDS = []


def kind(fault):
    """Add a function to the kinds of fault."""
    KINDS.append(fault)
    return fault


def _kill(fleet, victim):
    fleet.kill(victim)
    fleet.recover()
    if len(fleet.members) < FEWEST:
        fleet.add()
        fleet.recover()


def _stay_stopped(fleet, victim):
    fleet.change_members()
    fleet.recover()
    fleet.resume(victim)
    fleet.recover()


def _stopped_anywhere(fleet):
    victim = fleet.anyone()
    os.kill(victim.pid, signal.SIGSTOP)
    fleet.await_stop(victim)
    return victim


def _stopped_with_the_lock(fleet):
    victim = fleet.anyone()
    fleet.tell(victim, "stop_under_lock")
    fleet.await_stop(victim)
    return victim


def _stopped_with_a_loan(fleet):
    victim = fleet.only = fleet.anyone()
    fleet.tell(victim, "stop_on_loan")
    fleet.await_stop(victim)
    fleet.only = None
    fleet.serve_for(0.2)  # the owners come back, and find their core taken
    return victim


@kind
def killed(fleet):
    _kill(fleet, fleet.anyone())


@kind
def killed_holding_the_lock(fleet):
    _kill(fleet, _stopped_with_the_lock(fleet))


@kind
def killed_holding_a_loan(fleet):
    _kill(fleet, _stopped_with_a_loan(fleet))


@kind
def stopped(fleet):
    _stay_stopped(fleet, _stopped_anywhere(fleet))


@kind
def stopped_holding_the_lock(fleet):
    _stay_stopped(fleet, _stopped_with_the_lock(fleet))


@kind
def stopped_holding_a_loan(fleet):
    _stay_stopped(fleet, _stopped_with_a_loan(fleet))


def _load_beside_a_stopped_holder(fleet, stop):
    """A newcomer needs a saved copy that is not there yet, and loads and forks meanwhile."""
    victim = fleet.anyone()
    fleet.tell(victim, stop)
    fleet.await_stop(victim)
    newcomer = fleet.only = fleet.add()
    fleet.ask(newcomer, "load_model", fleet.model, True)
    fleet.serve_for(fleet.random.uniform(0.5, 1.0))
    fleet.ask(newcomer, "fork_and_wait")
    fleet.ask(newcomer, "load_model", fleet.model)
    fleet.only = None
    fleet.resume(victim)
    _kill(fleet, newcomer)


@kind
def stopped_holding_the_cache_lock(fleet):
    _load_beside_a_stopped_holder(fleet, "stop_holding_the_cache_lock")


@kind
def stopped_holding_the_rebuild_turn(fleet):
    _load_beside_a_stopped_holder(fleet, "stop_holding_the_rebuild_turn")


@kind
def killed_after_a_fork(fleet):
    parent = fleet.anyone()
    child = fleet.ask(parent, "fork")
    try:
        _kill(fleet, parent)
    finally:
        os.kill(child, signal.SIGKILL)


def _damage_files(fleet, damage):
    """All of the ledger's files, or one."""
    files = sorted(Path(fleet.folder.path).iterdir())
    share, everything = fleet.random.random(), fleet.random.random() < 0.5
    for file in files if everything else [files[int(share * len(files))]]:
        with contextlib.suppress(FileNotFoundError):
            damage(file)
    fleet.change_members()
    fleet.recover()


@kind
def folder_deleted(fleet):
    shutil.rmtree(fleet.folder.path, ignore_errors=True)
    fleet.change_members()
    fleet.recover()


@kind
def files_deleted(fleet):
    _damage_files(fleet, Path.unlink)


@kind
def files_truncated(fleet):
    share = fleet.random.choice([0, fleet.random.random()])
    _damage_files(fleet, lambda file: os.truncate(file, int(file.stat().st_size * share)))


@kind
def files_overwritten(fleet):
    noise = fleet.random.randbytes(fleet.random.choice([8, 100, 5000]))
    noise = fleet.random.choice([noise, b"\xff" * len(noise), b"\0" * len(noise), b"[]"])
    offset = fleet.random.choice([0, 0, 60])

    def overwrite(file):
        with file.open("r+b") as opened:
            opened.seek(offset)
            opened.write(noise)

    _damage_files(fleet, overwrite)


def _change_members_meanwhile(fleet):
    fleet.add()
    fleet.kill(fleet.members[0])
    fleet.serve_for(0.7)


@kind
def disk_full(fleet):
    """The clock starts when there is room again: until then a newcomer cannot be written down."""
    ballast = Path(fleet.folder.path).with_name("ballast")
    with contextlib.suppress(OSError):
        ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).total))
    _change_members_meanwhile(fleet)
    ballast.unlink()
    fleet.recover()


@kind
def read_only(fleet):
    folder = fleet.folder.path
    subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], check=True)
    _change_members_meanwhile(fleet)
    subprocess.run(["umount", "--lazy", folder], check=True)
    fleet.recover()


@kind
def another_version(fleet):
    with other_version(fleet.folder.path):
        fleet.change_members()
        fleet.recover()
