"""The measurements that need torch. They run inside a worker, and give times in seconds."""

import ctypes
import os
import threading
import time
from statistics import median
from time import perf_counter

import torch
from torch import nn

import servepin
from servepin._base.pool import Pool

torch.set_grad_enabled(False)
# This module is imported before the worker joins, so this is torch's own.
_ORIGINAL_CALL = nn.Module.__call__


def version():
    return torch.__version__


class _EncoderLayer(nn.Module):
    """One of MiniLM's six layers."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(384, 384) for _ in range(4))
        self.feed = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        self.first_norm, self.second_norm = nn.LayerNorm(384), nn.LayerNorm(384)

    def forward(self, x):
        parts = (layer(x) for layer in (self.query, self.key, self.value))
        heads = [part.view(1, -1, 12, 32).transpose(1, 2) for part in parts]
        mixed = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.out(mixed))
        return self.second_norm(x + self.feed(x))


def _encoder():
    return nn.Sequential(*(_EncoderLayer() for _ in range(6))).eval(), torch.rand(1, 64, 384)


class _Products(nn.Module):
    """Two equal matrix products, which time themselves."""

    def __init__(self, size):
        super().__init__()
        self.matrix, self.result = torch.rand(size, size), torch.empty(size, size)

    def forward(self):
        started = perf_counter()
        torch.mm(self.matrix, self.matrix, out=self.result)
        between = perf_counter()
        torch.mm(self.matrix, self.matrix, out=self.result)
        return between - started, perf_counter() - between, torch.get_num_threads()


class _Repeat(nn.Module):
    """Times one of many calls of `step`, inside a model call."""

    def forward(self, step, count):
        started = perf_counter()
        for _ in range(count):
            step()
        return (perf_counter() - started) / count


class _NamedHelpers(Pool):
    """Stands in for ONNX Runtime's pool, whose helper threads are known. These only sleep."""

    def __init__(self, count):
        self.done = threading.Event()
        threads = [threading.Thread(target=self.done.wait) for _ in range(count)]
        for thread in threads:
            thread.start()
        self._ids, self.width = frozenset(thread.native_id for thread in threads), 0

    def resize(self, threads):
        self.width = threads

    def helper_threads(self, threads):
        return self._ids


def _worker_that_borrows(width):
    """The worker, made to ask for this width whatever it gains. Its own width means no loans."""
    worker = servepin.current_worker()
    timings = worker.requests.loans._timings
    timings.record = timings.offer = lambda *_: None
    timings.useful, timings.service = (width,) if width > timings.own else (), 0.01
    return worker


def loan(kind, width, size, seconds):
    """Medians for requests at `width`: the time outside the operators, and the first one's delay.

    `kind` is "checkpoints", "whole" or "helpers". None means that it never got that width.
    """
    worker, model = _worker_that_borrows(width), _Products(size)
    call = model if kind == "checkpoints" else model.forward
    if pool := kind == "helpers" and _NamedHelpers(width - 1):
        worker.attach(pool)
    samples, end, count = [], perf_counter() + seconds, 0
    while (count := count + 1) < 16 or perf_counter() < end:
        time.sleep(0.001)  # a server's gap between requests, in which helpers fall asleep
        started = perf_counter()
        with worker.request() as turn:
            first, second, threads = call()
        outside = perf_counter() - started - first - second
        if count > 6 and (turn.threads if pool else threads) == width:
            samples.append((outside, first - second))
    if pool:
        worker.detach(pool)
        pool.done.set()
    return [median(column) for column in zip(*samples)] or None


def look_during_loan(width):
    """A checkpoint that reads the lending table and finds no change, in the middle of a model."""
    worker, (model, tokens), times = _worker_that_borrows(width), _encoder(), []
    loans = worker.requests.loans

    def timed_look(*_):
        started = perf_counter()
        loans.look(loans._team)
        times.append(perf_counter() - started)

    for layer in model:
        layer.register_forward_hook(timed_look)
    for _ in range(20):
        with worker.request():
            model(tokens)
    return median(times[len(times) // 2 :])


def eager_checkpoint():
    """What servepin adds to the call of a module inside a model."""
    worker, repeat, module = servepin.current_worker(), _Repeat(), nn.Identity()
    ours, plain, differences = nn.Module.__call__, _ORIGINAL_CALL, []
    for _ in range(40):
        with worker.request():
            with_checkpoint = repeat(lambda: ours(module, 0), 1000)
            differences.append(with_checkpoint - repeat(lambda: plain(module, 0), 1000))
    return median(differences)


def checkpoints_in_request(is_exported, width, seconds):
    """Pairs of a request's time with checkpoints and without. The neighbours must be busy."""
    worker, (model, tokens) = _worker_that_borrows(width), _encoder()
    models = [model, model]
    if is_exported:  # servepin changes the code of the module that it calls, so each has its own
        program = torch.export.export(model, (tokens,))
        models = [program.module(), program.module()]
    variants = list(zip((nn.Module.__call__, _ORIGINAL_CALL), models))

    def time_request(call, module):
        nn.Module.__call__ = call
        nn.Identity()(0)  # Python looks the changed method up again
        with worker.request():
            started = perf_counter()
            module(tokens)
            return perf_counter() - started

    pairs, end = [], perf_counter() + seconds
    while len(pairs) < 16 or perf_counter() < end:
        order = 1 if len(pairs) % 2 else -1
        pairs.append([time_request(*variant) for variant in variants[::order]][::order])
    time_request(*variants[0])
    return pairs[4:]


def serve(width, seconds):
    """Run requests without a pause, and borrow whenever that is possible."""
    worker, (model, tokens) = _worker_that_borrows(width), _encoder()
    end = perf_counter() + seconds
    while perf_counter() < end:
        with worker.request():
            model(tokens)


def team_resizing(narrow, wide):
    """The times of an empty parallel region: after growing, as it was, and after shrinking.

    Helpers are asleep before each. The last figure is for a narrow team that stays as it was.
    """
    library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so"))
    nothing = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)

    def region(threads):
        time.sleep(0.001)
        started = perf_counter()
        library.GOMP_parallel(nothing, None, threads, 0)
        return perf_counter() - started

    rounds = [[region(threads) for threads in (wide, wide, narrow, narrow)] for _ in range(40)]
    return [median(column) for column in zip(*rounds)]
