"""The drop-in model's file formats, under the names that the first release exported."""

from .worker.drop_in.formats import find_model_file
from .worker.drop_in.formats import format_of as runtime_for
from .worker.drop_in.formats.base import Inputs, Run, Signature, Tensor
from .worker.drop_in.formats.base import ModelFormat as Runtime

__all__ = ["Inputs", "Run", "Runtime", "Signature", "Tensor", "find_model_file", "runtime_for"]
