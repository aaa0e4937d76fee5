"""Loading torch's model files in an adapter. Importing this module does not import torch."""

from ._runtimes.models.torch.aoti import TensorSpec
from ._runtimes.models.torch.files import (
    Pt2Model,
    check_torchscript,
    load_pt2,
    read_pt2_contents,
    reject_misnamed_pt2,
    require_torchscript,
)

__all__ = [
    "Pt2Model",
    "TensorSpec",
    "check_torchscript",
    "load_pt2",
    "read_pt2_contents",
    "reject_misnamed_pt2",
    "require_torchscript",
]
