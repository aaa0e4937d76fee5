"""A program that a test steers under `servepin run`. It runs on Python 3.9 too.

Each line on standard input names a method of `Program`. Only the first few, which start a
neighbour or inspect the worker, know of servepin.
"""

import contextlib
import http.server
import json
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import urllib.request
from concurrent.futures import ThreadPoolExecutor


def _feed():
    import numpy

    return {"x": numpy.ones((256, 512), "float32")}


_sessions = {}


def _run_session(path):
    """A forked child finds its parent's session here, and a spawned one builds its own."""
    import onnxruntime

    if path not in _sessions:
        _sessions[path] = onnxruntime.InferenceSession(path)
    return _sessions[path].run(None, _feed()) and os.getpid()


class Common:
    def join(self, name="neighbour"):
        import servepin

        servepin.join(name).ready()

    def count_requests(self, method):
        """How many times the worker went from idle to busy during that method."""
        import servepin

        tracker = servepin.current_worker().requests
        before = tracker.totals()[1]
        getattr(self, method)()
        return tracker.totals()[1] - before

    def findings(self):
        import servepin

        return " ".join(finding.message for finding in servepin.current_worker().findings)

    def import_module(self, name):
        __import__(name)

    def thread_count(self):
        return len(os.listdir("/proc/self/task"))

    def helper_share(self, method):
        """The part of the CPU time of a few calls that other threads spent."""
        everyone, own = time.process_time(), time.thread_time()
        for _ in range(5):
            getattr(self, method)()
        return 1 - (time.thread_time() - own) / (time.process_time() - everyone)

    def in_child(self, method, *arguments):
        """What a method gives in a forked child, which must then exit as a script does."""
        reader, writer = multiprocessing.Pipe(duplex=False)
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
            return reader.recv()
        signal.alarm(90)
        try:
            writer.send(getattr(self, method)(*arguments))
        except Exception as error:
            writer.send(repr(error))
        raise SystemExit


class OnnxRuntime(Common):
    def identify_with_magika(self):
        """The label for a Python file, and the threads of the library's own session."""
        import magika

        library = magika.Magika()
        with open(os.__file__, "rb") as source:
            label = library.identify_bytes(source.read()).output.label
        return str(label), library._onnx_session.get_session_options().intra_op_num_threads

    def run_session(self, path):
        return _run_session(path)

    def load_drop_in(self, path):
        import servepin_onnxruntime

        self.drop_in = servepin_onnxruntime.InferenceSession(path)

    def start_pool(self, method):
        self.pool = multiprocessing.get_context(method).Pool(2)

    def run_in_pool(self, path):
        return sorted(set(self.pool.map(_run_session, [path] * 20, 1)))


class Torch(Common):
    def start_threaded_server(self):
        """Its status is 200 plus the threads that the model ran on."""
        import torch

        program = self

        class Model(torch.nn.Linear):
            def forward(self, together):
                together.wait(60)
                super().forward(torch.ones(256, 256))
                return torch.get_num_threads()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 + model(program.together))
                self.end_headers()

        model = torch.nn.Sequential(Model(256, 256))
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def widths(self, clients):
        self.together = threading.Barrier(clients)
        url = f"http://127.0.0.1:{self.server.server_port}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(lambda _: direct.open(url).status - 200, range(clients)))

    def product(self):
        import torch

        return (torch.ones(512, 512) @ torch.ones(512, 512)).sum().item()

    def load_language_model(self):
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=2)
        self.model = transformers.GPT2LMHeadModel(config).eval()

    def generate(self):
        import torch

        return self.model.generate(torch.tensor([[1, 2, 3]]), max_new_tokens=8)[0].tolist()


class OpenVino(Common):
    def compile(self, path, device="CPU", program_name=None):
        sys.modules["openvino_telemetry"] = None
        import openvino

        sys.argv[0] = program_name or sys.argv[0]
        self.compiled, self.device = openvino.Core().compile_model(path, device), device

    def infer(self):
        assert self.compiled(_feed())[0].any()

    def compiled_width(self):
        self.infer()
        if self.device == "AUTO":
            return self.compiled.get_property("DEVICE_PROPERTIES")["CPU"]["INFERENCE_NUM_THREADS"]
        return self.compiled.get_property("INFERENCE_NUM_THREADS")

    def make_infer_request(self):
        self.early = self.compiled.create_infer_request()
        self.expected = self.early.infer(_feed())[0]

    def early_request_and_queue_agree(self):
        import numpy
        import openvino

        queue = openvino.AsyncInferQueue(self.compiled, 1)
        queue.start_async(_feed())
        queue.wait_all()
        answers = [self.early.infer(_feed())[0], queue[0].results[0]]
        return all(numpy.allclose(answer, self.expected, atol=0.05) for answer in answers)


class CTranslate2(Common):
    def load_generator(self, path, seed=None, **options):
        import ctranslate2

        if seed is not None:
            ctranslate2.set_random_seed(seed)
        self.generator = ctranslate2.Generator(path, **options)

    def refusal(self, *arguments, **options):
        try:
            self.load_generator(*arguments, **options)
        except Exception as error:
            return type(error).__name__
        return None

    def score(self):
        return self.generator.score_batch([["t1", "t2"] * 16])[0].log_probs

    def stream(self):
        return [step.token for step in self.generator.generate_tokens(["t1"], max_length=4)]

    def first_load_has_weights(self):
        """Asks the program's own object, past the forwarding to a newer load."""
        forwarding = type(self.generator).model_is_loaded.fget
        cells = dict(zip(forwarding.__code__.co_freevars, forwarding.__closure__))
        return cells["getter"].cell_contents(self.generator)

    def unload_and_load(self):
        self.generator.unload_model()
        was_loaded = self.generator.model_is_loaded
        self.generator.load_model()
        return was_loaded, self.generator.model_is_loaded


class ScikitLearn(Common):
    def fit(self):
        import numpy
        from sklearn.cluster import KMeans
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        self.rows = numpy.random.default_rng(0).random((50_000, 8))
        some = self.rows[:200]
        forest = RandomForestClassifier(8, n_jobs=2, random_state=0)
        self.pipeline = make_pipeline(StandardScaler(), forest).fit(some, some[:, 0] > 0.5)
        self.kmeans = KMeans(50, random_state=0).fit(some)
        self.kmeans._n_threads = 4  # as after training on a larger machine

    def classify(self):
        return self.pipeline.predict(self.rows[:20]).tolist()

    def cluster(self):
        self.kmeans.predict(self.rows)

    def pickled_subclass(self):
        """cloudpickle saves a class of `__main__` whole, with its methods."""
        import cloudpickle
        from sklearn.linear_model import Ridge

        class Mine(Ridge):
            def predict(self, rows):
                return super().predict(rows)

        saved = (cloudpickle.dumps(Mine()) + pickle.dumps(self.pipeline)).decode("latin-1")
        # The methods name this file, whose path may well contain "servepin".
        return saved.replace(os.fsencode(__file__).decode("latin-1"), "")

    def interrupt_predictions(self, times):
        """How many of the exceptions of a signal handler reached the program."""

        def expire(*_):
            raise TimeoutError("the deadline has passed")

        signal.signal(signal.SIGALRM, expire)
        caught = 0
        for attempt in range(times):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.00001 * (1 + attempt))
                until = time.monotonic() + 5
                while time.monotonic() < until:
                    self.kmeans.predict(self.rows[:2])
            except TimeoutError:
                caught += 1
        return caught


class Program(OnnxRuntime, Torch, OpenVino, CTranslate2, ScikitLearn):
    pass


def main():
    program, replies = Program(), sys.stdout
    for line in sys.stdin:
        method, arguments, keywords = json.loads(line)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                reply = [getattr(program, method)(*arguments, **keywords), None]
        except Exception:
            reply = [None, traceback.format_exc()]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
