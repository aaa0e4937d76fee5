"""`python pytriton_app.py PORT FOLDER` serves with PyTriton until its standard input ends."""

import sys
from pathlib import Path

import numpy as np
from pytriton.model_config import Tensor
from pytriton.triton import Triton, TritonConfig

if __name__ == "__main__":
    config = TritonConfig(
        http_address="127.0.0.1", http_port=int(sys.argv[1]), allow_grpc=False, allow_metrics=False
    )
    with Triton(config=config) as triton:
        triton.bind(
            "echo",
            lambda requests: [{"y": request["x"]} for request in requests],
            inputs=[Tensor(name="x", dtype=np.float32, shape=(1,))],
            outputs=[Tensor(name="y", dtype=np.float32, shape=(1,))],
        )
        Path(sys.argv[2], "ready").touch()
        sys.stdin.read()
