"""Small programs for `status` and `doctor` to look at: `programs.py NAME [ARGUMENT...]`.

Each prints a line when it is ready, and runs until it is killed or its input ends.
"""

import ctypes
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def ready(text=""):
    print(text, flush=True)


def join(name):
    import servepin  # here, since most of these programs stand for servers without it

    return servepin.join(name)


def compute(deadline=float("inf")):
    """Keep a CPU busy, without holding the GIL."""
    while time.monotonic() < deadline:
        hashlib.sha256(bytes(1 << 18))


def sleep(*_):
    ready()
    sys.stdin.read()


def spin(*_):
    ready()
    compute()


def idle_worker(name):
    join(name)
    sleep()


def spinning_worker(name, threads="1"):
    """With more threads than its share, it stands for a pool that servepin cannot size."""
    join(name)
    for _ in range(int(threads) - 1):
        threading.Thread(target=compute).start()
    spin()


def lender(name):
    join(name).ready()
    sleep()


def borrower(name):
    """Its requests take half as long on two threads, so it learns to borrow."""
    worker = join(name)
    ready()
    while True:
        with worker.request() as turn:
            time.sleep(0.1 / turn.threads)


def busy_worker(name):
    worker = join(name)
    ready()
    while True:
        with worker.request():
            compute(time.monotonic() + 0.02)


def stuck_worker(name):
    with join(name).request():
        sleep()


def taking_turns():
    """Two workers that are busy by turns. A request takes half as long on two threads."""
    first = os.fork()
    worker, pool = join("model"), ThreadPoolExecutor(2)
    ready()
    while True:
        if (int(time.monotonic() * 2) % 2 == 0) == bool(first):
            time.sleep(0.02)
            continue
        with worker.request() as turn:
            list(pool.map(compute, [time.monotonic() + 0.04 / turn.threads] * turn.threads))


def stacked(user=None):
    if user:
        os.setuid(int(user))
    for _ in range(2):
        if not os.fork():
            os.sched_setaffinity(0, {0})
            compute()
    sleep()


def forked_after_openmp():
    ctypes.CDLL("libgomp.so.1")
    os.fork()
    spin()


def two_openmp_runtimes(copy):
    ctypes.CDLL("libgomp.so.1")
    with open("/proc/self/maps") as maps:
        path = next(line.split()[-1] for line in maps if "libgomp" in line)
    ctypes.CDLL(shutil.copy(path, copy))
    sleep()


def many_threads(count):
    threading.stack_size(1 << 18)
    for _ in range(int(count) - 1):
        threading.Thread(target=time.sleep, args=[600]).start()
    sleep()


def coming_and_going():
    with open("/proc/self/comm", "wb") as name:
        name.write(b"a) R 1 (\xff\n")
    ready()
    while True:
        if not os.fork():
            time.sleep(0.4)
            os._exit(0)
        threading.Thread(target=time.sleep, args=[0.01]).start()
        time.sleep(0.05)
        os.waitpid(-1, os.WNOHANG)


def listener(behaviour):
    """A server with one client, that it `ignores`, leaves `unread`, `deadlocks` on or `answers`."""
    server = socket.create_server(("127.0.0.1", 0))
    ready(server.getsockname()[1])
    if behaviour != "ignores":
        client, _ = server.accept()
        if behaviour != "unread":
            client.recv(100)
        ready()
        if behaviour == "deadlocks":
            threading.Event().wait()
    sys.stdin.read()


def imported(module):
    __import__(module)
    sleep()


def doctor_without_a_pid():
    """Print what the doctor finds before and after three processes start, and their PIDs."""
    doctor = [sys.executable, "-m", "servepin", "doctor", "--json", "--seconds", "0.2"]
    subprocess.run(doctor)
    os.symlink(__file__, "vllm")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [
        subprocess.Popen([sys.executable, *words], **pipes)
        for words in (["vllm", "serve", "m"], [__file__, "idle_worker", "m"], [__file__, "sleep"])
    ]
    ready(json.dumps([child.pid for child in children if child.stdout.readline()]))
    subprocess.run(doctor)


serve = sleep

if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
