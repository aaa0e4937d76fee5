import asyncio
import functools
import os

import kserve
import measured
from kserve.protocol.rest.multiprocess.server import RESTServerProcess

loaded = functools.cache(measured.load)


class Model(kserve.Model):
    def __init__(self):
        super().__init__("model")
        self.ready = True

    def predict(self, payload, headers=None):
        return loaded()()


if __name__ == "__main__":
    # KServe restarts a worker that takes over 5 s to import, which it does on a loaded machine.
    RESTServerProcess.is_alive.__defaults__ = (120,)
    asyncio.set_event_loop(asyncio.new_event_loop())  # KServe 0.21 needs this on Python 3.14
    port = int(os.environ["PORT"])
    kserve.ModelServer(http_port=port, workers=2, enable_grpc=False).start([Model()])
