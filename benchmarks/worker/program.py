"""A worker that measures what its driver asks for, in lines of JSON. Times are in seconds.

It also runs on the first release, and without torch until it is asked to load it.
"""

import importlib
import json
import os
import sys
import time


def _resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")


class Program:
    """Each method is a message that the driver may send."""

    def join(self, keep_share):
        """Gives the time and memory that importing and joining took.

        With `keep_share` it reports no activity, so that idle cores are lent and not given away.
        """
        before, started = _resident_bytes(), time.perf_counter()
        import servepin

        self._worker = servepin.join()
        cost = time.perf_counter() - started, _resident_bytes() - before
        if keep_share:
            from servepin._worker.placing.activity import ActivityMeter

            ActivityMeter.update = lambda *_: None
        self._worker.ready()
        return cost

    def widths(self):
        """Its own width, and then those that it could borrow up to."""
        with self._worker.request():
            return [self._worker.placement.threads, *self._worker.widths]

    def usage(self):
        return time.monotonic(), time.process_time(), _resident_bytes()

    def begin_request(self):
        self._request = self._worker.request()
        self._request.__enter__()

    def end_request(self):
        self._request.__exit__(None)

    def time_entries(self, count, pause):
        """How long each of some empty requests takes, which includes any wait for lent cores."""
        times = []
        for _ in range(count):
            if pause:
                time.sleep(pause)
            started = time.perf_counter()
            with self._worker.request():
                pass
            times.append(time.perf_counter() - started)
        return times

    def with_torch(self, function, *arguments):
        probes = importlib.import_module("benchmarks.worker.torch_probes")
        return getattr(probes, function)(*arguments)


if __name__ == "__main__":
    program = Program()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(program, method)(*arguments)), flush=True)
