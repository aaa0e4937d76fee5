"""servepin for Triton Inference Server.

`worker/` runs inside a Python-backend instance. `launch/` checks and mends a tritonserver command,
`pack/` writes model folders, and `config/` holds Triton's own formats, which all three read.
"""

from .worker.drop_in.file_model import FileModel
from .worker.hook import place_model
from .worker.pinned import PinnedModel

__all__ = ["FileModel", "PinnedModel", "place_model"]
