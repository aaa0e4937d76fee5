"""A decoupled model that sends x, 2x and 3x from a thread, after `execute` has returned.

For a negative x, it first waits for as long as the file `busy` lies beside the repository. That
takes no CPU time, so only its open response shows that it has work.
"""

import threading
import time
from pathlib import Path

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.busy = Path(args["model_repository"]).parent.with_name("busy")

    def execute(self, requests):
        for request in requests:
            x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy().copy()
            threading.Thread(target=self.send, args=(request.get_response_sender(), x)).start()

    def send(self, sender, x):
        while x[0] < 0 and self.busy.exists():
            time.sleep(0.05)
        for factor in (1, 2, 3):
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("y", x * factor)]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
