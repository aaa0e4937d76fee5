"""An HTTP server whose service time is known: `python timed_server.py PORT`, and see `--help`.

A worker is a slot in which a request sleeps, so the figures do not depend on the CPUs. It
answers at /predict. It rejects a body with `reject` in it, and fails on one with `fail`.
"""

import argparse
import asyncio
import itertools
import json
import os
import signal
import sys
import time


class Server:
    def __init__(self, flags):
        self.flags, self.slots = flags, asyncio.Semaphore(flags.workers)
        self.numbers = itertools.count()

    async def answer(self, method, path, headers, body):
        flags = self.flags
        if path != "/predict":
            return 404, {"error": "no such path"}
        if b"reject" in body:
            print("cannot read the body <b>\x1b[31m", flush=True)
            return 422, {"error": "<script>bad body</script>"}
        if b"fail" in body or (flags.fail_every and next(self.numbers) % flags.fail_every == 0):
            return 500, {"error": "<script>failed</script>"}
        if flags.record:
            with open(flags.record, "a") as record:
                print(json.dumps([method, headers, body.decode("latin-1")]), file=record)
        async with self.slots:
            if flags.ms:
                await sleep_precisely(flags.ms / 1000)
        said = os.environ.get(flags.echo, "") if flags.echo else ""
        return 200, {"length": len(body), "pid": os.getpid(), "said": said}

    async def serve(self, reader, writer):
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
                pairs = (line.split(":", 1) for line in lines)
                headers = {name.lower(): value.strip() for name, value in pairs}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                status, value = await self.answer(*first.split()[:2], headers, body)
                text = json.dumps(value)
                head = f"HTTP/1.1 {status} Answer\r\nContent-Length: {len(text)}\r\n\r\n"
                writer.write((head + text).encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


async def sleep_precisely(seconds):
    """The event loop wakes up to a millisecond late, so the last one is waited for in turns."""
    end = time.perf_counter() + seconds
    await asyncio.sleep(seconds - 0.0012)
    while time.perf_counter() < end:
        await asyncio.sleep(0)


async def listen(flags):
    server = await asyncio.start_server(Server(flags).serve, "127.0.0.1", flags.port, backlog=1024)
    print("listening", flush=True)
    await server.serve_forever()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--ms", type=float, default=0, help="the service time")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--most-workers", type=int, default=1000, help="exit if given more")
    parser.add_argument("--fail-every", type=int, metavar="N", help="the first, and each Nth")
    parser.add_argument("--echo", metavar="VARIABLE", help="put its value in each answer")
    parser.add_argument("--record", metavar="FILE", help="append each request, as JSON")
    parser.add_argument("--starts", metavar="FILE", help="append a line at each start")
    parser.add_argument("--join", action="store_true", help="take a share of the cores")
    parser.add_argument("--daemon", action="store_true", help="fork twice, into a new session")
    parser.add_argument("--ignore-sigterm", action="store_true")
    flags = parser.parse_args()
    if flags.workers > flags.most_workers:
        sys.exit("out of memory")
    if flags.starts:
        with open(flags.starts, "a") as starts:
            print(flags.workers, file=starts)
    if flags.ignore_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _ in range(2 * flags.daemon):
        if os.fork():
            os._exit(0)
        os.setsid()
    if flags.join:
        import servepin

        servepin.join("timed")
    asyncio.run(listen(flags))


if __name__ == "__main__":
    main()
