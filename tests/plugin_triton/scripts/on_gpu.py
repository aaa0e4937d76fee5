"""The drop-in, or else the reporter, with the arguments that an instance on GPU 0 would get.

Triton makes no GPU instance without a GPU.
"""

try:
    from reporter import TritonPythonModel as Model
except ImportError:
    from servepin_triton import FileModel as Model


class TritonPythonModel(Model):
    def __init__(self):
        initialize = self.initialize

        def initialize_on_gpu(args):
            config = args["model_config"].replace("KIND_CPU", "KIND_GPU")
            initialize(args | {"model_instance_kind": "GPU", "model_config": config})

        self.initialize = initialize_on_gpu
