"""A server on the standard library alone: `plain PORT WORKERS RUNTIME MODEL FOLDER`.

Its workers accept from one socket and take one request a connection, so that each request goes
to an idle worker, as it does in TorchServe and Triton.
"""

import contextlib
import multiprocessing
import socket
import sys
from multiprocessing.connection import wait


def _read_body(connection):
    with connection.makefile("rb") as stream:
        length = 0
        while line := stream.readline().strip():
            name, _, value = line.partition(b":")
            if name.lower() == b"content-length":
                length = int(value)
        return stream.read(length)


def _work(listener, arguments):
    from benchmarks.serving.servers import apps

    answer = apps.load(*arguments)
    while True:
        connection, _ = listener.accept()
        with connection, contextlib.suppress(ConnectionError):
            if request := _read_body(connection):
                body = answer(request)
                head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}"
                connection.sendall(f"{head}\r\n\r\n".encode() + body)


def main():
    port, count, *arguments = sys.argv[1:]
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=1024)
    process = multiprocessing.get_context("fork").Process
    workers = [
        process(target=_work, args=(listener, arguments), daemon=True) for _ in range(int(count))
    ]
    for worker in workers:
        worker.start()
    wait([worker.sentinel for worker in workers])
    sys.exit("A worker has ended.")


if __name__ == "__main__":
    main()
