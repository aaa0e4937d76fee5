"""ONNX Runtime on the worker's own cores: a drop-in session, and options for a placement."""

from ._options import session_options
from ._session import InferenceSession

__all__ = ["InferenceSession", "session_options"]
