"""How each native backend sizes its thread pool. To add a backend, add a class to `_BACKENDS`."""

from __future__ import annotations

from collections.abc import Sequence

from servepin import Machine

from .repository import Model


class NativeBackend:
    """A backend whose threads servepin cannot size from inside. By default: a pool an instance.

    `parameter` sizes the pool in config.pbtxt. Where that is absent the first of `variables`
    that is set does, and `run` may set the last. `process_wide`: one count holds for all of the
    backend's models. `pool_for_any_instance`: even a GPU or passive instance starts the pool.
    """

    pool = "each instance's pool"
    parameter: str
    variables: tuple[str, ...] = ()
    process_wide = False
    pool_for_any_instance = False

    def default_threads(self, machine: Machine) -> tuple[int, str]:
        """The pool's size where nothing sets it, and where that number comes from."""
        return len(machine.topology.cores_in(machine.limits.cpus)), "one for each allowed core"

    def threads_of_instance(self, pool_size: int, instances: int) -> int:
        """The threads that one of `instances` gets from a pool of the stated size."""
        return pool_size

    def parameters_for(self, shares: Sequence[int]) -> dict[str, int]:
        """The parameters for instances with these shares. The first is the pool's size."""
        return {self.parameter: min(shares)}


class OnnxRuntime(NativeBackend):
    parameter = "intra_op_thread_count"
    inter_op_parameter = "inter_op_thread_count"
    pool_for_any_instance = True

    def default_threads(self, machine: Machine) -> tuple[int, str]:
        return len(machine.topology.cores), "one for each core of the host, whatever the cpuset"

    def parameters_for(self, shares: Sequence[int]) -> dict[str, int]:
        return {self.parameter: min(shares), self.inter_op_parameter: 1}


class LibTorch(NativeBackend):
    """Each instance's thread starts an OpenMP pool of its own, and all have one size."""

    parameter = "INTRA_OP_THREAD_COUNT"
    variables = ("MKL_NUM_THREADS", "OMP_NUM_THREADS")
    process_wide = True


class TorchInPython(NativeBackend):
    """The PyTorch backend with `runtime: "model.py"`, whose instances are processes."""

    parameter = "NUM_THREADS"

    def default_threads(self, machine: Machine) -> tuple[int, str]:
        return 1, "the backend's default"


class OpenVino(NativeBackend):
    """A model is compiled once, and its instances share the result."""

    pool = "the pool that the instances share"
    parameter = "INFERENCE_NUM_THREADS"

    def threads_of_instance(self, pool_size: int, instances: int) -> int:
        return -(-pool_size // instances)

    def parameters_for(self, shares: Sequence[int]) -> dict[str, int]:
        return {self.parameter: sum(shares), "NUM_STREAMS": len(shares)}


class TensorFlow(NativeBackend):
    """The first session creates the one intra-op pool of the process."""

    pool = "the pool that all its models share"
    parameter = "TF_NUM_INTRA_THREADS"
    variables = ("TF_NUM_INTRAOP_THREADS",)
    process_wide = True
    pool_for_any_instance = True

    def default_threads(self, machine: Machine) -> tuple[int, str]:
        return len(machine.limits.cpus), "one for each allowed CPU"

    def threads_of_instance(self, pool_size: int, instances: int) -> int:
        return -(-pool_size // instances)

    def parameters_for(self, shares: Sequence[int]) -> dict[str, int]:
        return {self.parameter: sum(shares), "TF_NUM_INTER_THREADS": sum(shares)}


ONNX_RUNTIME = OnnxRuntime()
_TORCH_IN_PYTHON = TorchInPython()
_BACKENDS = {
    "onnxruntime": ONNX_RUNTIME,
    "openvino": OpenVino(),
    "pytorch": LibTorch(),
    "tensorflow": TensorFlow(),
}


def native_backend(model: Model) -> NativeBackend | None:
    """The model's backend, unless that is the Python backend or one whose pool is unknown."""
    if model.is_native:
        return _BACKENDS.get(model.backend)
    return _TORCH_IN_PYTHON if model.backend == "pytorch" else None
