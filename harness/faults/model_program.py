"""The campaign's worker: it serves a real ONNX model, and can do to itself what programs do."""

import contextlib
import fcntl
import gc
import os
import random
import resource
import signal
import tempfile
import time

import numpy as np
from onnxruntime import SessionOptions

from harness.faults import program
from servepin._runtimes.models.onnxruntime.cache import Cache
from servepin_onnxruntime import InferenceSession

INPUTS = 64  # how many different requests there are
_CONTENT = b"the program's own data\n" * 20
_HANDLERS_RAISE = (TimeoutError, RuntimeError, ValueError, KeyboardInterrupt, SystemExit)


class ModelProgram(program.Program):
    def __init__(self):
        super().__init__()
        gc.freeze()  # or a collection copies the driver's pages, which count against a limit
        self._session = self._descriptor_limit = None
        self._descriptors, self._files = [], []

    def load_model(self, path, own_options=False):
        """With options of its own, a session finds no copy in the cache and has to write one."""
        self._session = InferenceSession(path, SessionOptions() if own_options else None)

    def join_and_load(self, path):
        self.join()
        self.load_model(path)

    def answer(self, number):
        """A few numbers that depend on every weight."""
        shape = (4, self._session.get_inputs()[0].shape[1])
        batch = np.sin(np.arange(np.prod(shape), dtype="float32") * (1 + number % INPUTS))
        return self._session.run(None, {"x": batch.reshape(shape)})[0][:, :2].ravel().tolist()

    def all_answers(self):
        return [self.request(number, 0)[0] for number in range(INPUTS)]

    def serve_under_alarms(self, seed, count):
        """Have a signal handler raise at some moment of each request.

        Returns, for each request, what was raised and what the program then caught.
        """
        chance, outcomes = random.Random(seed), []
        for number in range(count):
            raised = chance.choice(_HANDLERS_RAISE)("the program's own")
            # Most land in the first or last moments of a request, where servepin's code runs.
            delay = 10 ** chance.uniform(-5.3, -2.7)
            outcomes.append((repr(raised), repr(self._request_with_alarm(number, delay, raised))))
        return outcomes

    def _request_with_alarm(self, number, delay, raised):
        fired = []

        def handler(*_):
            fired.append(True)
            raise raised

        signal.signal(signal.SIGALRM, handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while not fired:
                self.request(number, 0)
        except BaseException as caught:
            return caught
        return None

    def exhaust_descriptors(self):
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, self._descriptor_limit[1]))
        with contextlib.suppress(OSError):
            while True:
                self._descriptors.append(os.dup(0))

    def free_descriptors(self):
        while self._descriptors:
            os.close(self._descriptors.pop())
        resource.setrlimit(resource.RLIMIT_NOFILE, self._descriptor_limit)

    def close_all_and_open_files(self):
        """What a daemon does. Its files take the numbers that servepin's had."""
        os.closerange(3, 4096)
        for _ in range(12):
            descriptor, path = tempfile.mkstemp()
            os.write(descriptor, _CONTENT)
            self._files.append((descriptor, path))

    def damaged_files(self):
        """Close those files, and say what had been done to them behind the program's back."""
        damage = []
        while self._files:
            descriptor, path = self._files.pop()
            try:
                damage += _damage(descriptor, path)
                os.close(descriptor)
            except OSError as error:
                damage.append(f"descriptor {descriptor}: {error}")
            os.unlink(path)
        return damage

    def stop_holding_the_cache_lock(self):
        with Cache()._locked():
            os.kill(os.getpid(), signal.SIGSTOP)

    def stop_holding_the_rebuild_turn(self):
        while True:
            with self._worker.rebuild_turn(0, steady=False) as granted:
                if granted:
                    os.kill(os.getpid(), signal.SIGSTOP)
                    return
            time.sleep(0.05)

    def fork_and_wait(self):
        if not (child := os.fork()):
            os._exit(0)
        return os.waitpid(child, 0)[1]


def _damage(descriptor, path):
    if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
        return [f"descriptor {descriptor} leads to another file"]
    if os.lseek(descriptor, 0, os.SEEK_CUR) != len(_CONTENT):
        return [f"descriptor {descriptor} was moved"]
    with open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return [] if file.read() == _CONTENT else [f"descriptor {descriptor} was written to"]
