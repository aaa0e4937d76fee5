"""Forks twenty times amid requests. Prints each child's CPU count, the entries and warnings."""

import os
import threading

import servepin


def serve():
    while not done.is_set():
        with worker.request():
            pass


if __name__ == "__main__":
    worker, done = servepin.join("parent"), threading.Event()
    threading.Thread(target=serve).start()
    for _ in range(20):
        if not (child := os.fork()):
            with worker.request():
                os.write(1, b"%d " % len(os.sched_getaffinity(0)))
            worker.leave()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    done.set()
    print(sum(name.endswith(".worker") for name in os.listdir(os.environ["SERVEPIN_DIR"])))
    print(*(finding.code for finding in worker.findings if finding.severity != "note"), end="")
