"""A program that uses ONNX Runtime, and that a test steers: joining pins the process that does it.

Each line on standard input names a method of `Program`. It also runs on Python 3.9.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import servepin


class Kernel:
    """What the kernel says of this process."""

    def threads(self):
        return sorted(map(int, os.listdir("/proc/self/task")))

    def native_threads(self):
        python = {thread.native_id for thread in threading.enumerate()}
        return [thread for thread in self.threads() if thread not in python]

    def python_threads(self):
        return [thread.name for thread in threading.enumerate()]

    def masks(self, threads=None):
        found = set()
        for thread in threads or self.threads():
            with contextlib.suppress(ProcessLookupError):
                found.add(tuple(sorted(os.sched_getaffinity(thread))))
        return sorted(found)

    def private_kib(self):
        with open("/proc/self/smaps_rollup") as lines:
            return sum(int(line.split()[1]) for line in lines if line.startswith("Private_"))

    def maps(self):
        return Path("/proc/self/maps").read_text()


class Program(Kernel):
    session = binding = None

    def join(self, name="ours"):
        servepin.join(name).ready()

    def findings(self):
        return [finding.code for finding in servepin.current_worker().findings]

    def advance_clock(self, seconds):
        from servepin._base import clock  # which the release lacks

        clock.advance(seconds)

    def load(self, path, module="servepin_onnxruntime", rows=256, **settings):
        """With `settings`, the session gets SessionOptions that have them."""
        import numpy
        import onnxruntime

        options = onnxruntime.SessionOptions() if settings else None
        for name, value in settings.items():
            setattr(options, name, value)
        self.session = importlib.import_module(module).InferenceSession(path, options)
        inputs = self.session.get_inputs()
        if inputs[0].name == "x":
            self.feed = {"x": numpy.ones((rows, inputs[0].shape[1]), "float32")}
        else:  # a language model
            self.feed = {each.name: numpy.ones((1, 32), "int64") for each in inputs}
        self.expected = self.session.run(None, self.feed)[0]

    def load_with_session_options(self, path, cpus):
        import onnxruntime

        from servepin_onnxruntime import session_options

        where = servepin.Placement(servepin.CpuSet(cpus), servepin.CpuSet([0]), len(cpus), True)
        self.session = onnxruntime.InferenceSession(path, session_options(where))

    def width_of_session_options(self):
        from servepin_onnxruntime import session_options

        return session_options().intra_op_num_threads

    def drop(self):
        self.session = self.binding = self.compiled = None

    def width(self):
        return self.session.get_session_options().intra_op_num_threads

    def _check(self, answer):
        import numpy

        assert numpy.allclose(answer, self.expected, atol=1e-4)

    def run(self):
        self._check(self.session.run(None, self.feed)[0])

    def requests(self, count=10):
        """The widths that so many requests had."""
        widths = set()
        for _ in range(count):
            with servepin.current_worker().request() as turn:
                self.run()
                widths.add(turn.threads)
        return sorted(widths)

    def loans_and_moves(self):
        """How many of ten requests borrowed, and how often a thread's mask was set meanwhile."""
        fair = servepin.current_worker().fair_threads
        with mock.patch("os.sched_setaffinity", wraps=os.sched_setaffinity) as move:
            return sum(self.requests(1)[0] > fair for _ in range(10)), move.call_count

    def helper_share(self, method="run"):
        """The part of the CPU time of a few runs that other threads spent."""
        everyone, own = time.process_time(), time.thread_time()
        for _ in range(5):
            getattr(self, method)()
        return 1 - (time.thread_time() - own) / (time.process_time() - everyone)

    def bind(self):
        self.binding = self.session.io_binding()
        self.binding.bind_cpu_input("x", self.feed["x"])
        self.binding.bind_output("y")

    def run_bound(self):
        self.session.run_with_iobinding(self.binding)
        self._check(self.binding.copy_outputs_to_cpu()[0])

    def unbind(self):
        self.binding = None

    def start_clients(self):
        def serve():
            while not self._stop.wait(0.005):
                self.run()

        self._stop = threading.Event()
        self._clients = [ThreadPoolExecutor().submit(serve) for _ in range(2)]

    def stop_clients(self):
        self._stop.set()
        for client in self._clients:
            client.result()

    def gets_helpers(self):
        assert any(self.helper_share() > 0.1 for _ in range(200))

    def in_child(self, method):
        """The exit status of a forked child that calls a method and then exits as a script does."""
        if pid := os.fork():
            return os.waitpid(pid, 0)[1]
        signal.alarm(60)
        getattr(self, method)()
        raise SystemExit

    def import_drop_in_and_register_c_exit_handler(self, folder):
        """The handler removes that folder."""
        import ctypes

        importlib.import_module("servepin_onnxruntime")
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.rmdir, ctypes.c_void_p(libc.strdup(os.fsencode(folder))), None)

    def remove_from_onnxruntime(self, name):
        """Rename a private name throughout ONNX Runtime's Python code, as a release might."""
        import onnxruntime
        from onnxruntime.capi import onnxruntime_inference_collection as module

        source = Path(module.__file__).read_text()
        renamed = re.sub(rf"\b{name}\b", f"{name}_renamed", source)
        assert renamed != source
        exec(compile(renamed, module.__file__, "exec"), vars(module))
        onnxruntime.InferenceSession = module.InferenceSession
        onnxruntime.IOBinding, onnxruntime.OrtValue = module.IOBinding, module.OrtValue

    def pretend_the_cpu_is_a_gpu(self):
        import onnxruntime

        stock = onnxruntime.InferenceSession._create_inference_session

        def load(session, *_):
            stock(session, None, None)
            session._providers = ["CUDAExecutionProvider"]

        onnxruntime.InferenceSession._create_inference_session = load
        onnxruntime.get_available_providers = lambda: ["CUDAExecutionProvider"]

    def load_on_gpu(self, path):
        """Whether the worker is then pinned, its threads, and whether the session may change."""
        from servepin_onnxruntime import InferenceSession

        providers = [("CUDAExecutionProvider", {"device_id": 1})]
        self.session = InferenceSession(path, providers=providers)
        placement = servepin.current_worker().placement
        return placement.pinned, placement.threads, self.session._servepin_sessions.may_change()

    def compile_with_openvino(self, path):
        import numpy

        from servepin.pools.openvino import compile_model

        sys.modules["openvino_telemetry"] = None
        self.compiled = compile_model(servepin.join("openvino"), path)
        self.feed = {"x": numpy.ones((256, 512), "float32")}

    def handle_a_signal(self):
        handled = []
        gc.collect()
        signal.signal(signal.SIGUSR1, lambda *_: handled.append(True))
        signal.raise_signal(signal.SIGUSR1)
        return handled

    def openvino_width(self):
        return self.compiled.get_property("INFERENCE_NUM_THREADS")

    def openvino_request(self):
        with servepin.current_worker().request() as turn:
            assert self.compiled(self.feed)["y"].shape == (256, 512)
            return turn.threads


def main():
    program, replies = Program(), sys.stdout
    sys.stdout = sys.stderr
    for line in sys.stdin:
        method, arguments, keywords = json.loads(line)
        try:
            reply = [getattr(program, method)(*arguments, **keywords), None]
        except Exception:
            reply = [None, traceback.format_exc()]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
