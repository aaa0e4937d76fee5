"""Importing OpenVINO, which is slow, optional, and by default reports its use."""

from __future__ import annotations

import sys
from typing import Any

from .extra import MissingExtraError


def load_openvino() -> Any:
    """The `openvino` module, without its model converter, whose import sends telemetry."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise MissingExtraError.of(error) from None
    return openvino


def reason(error: Exception) -> str:
    """OpenVINO's message without the source positions that it stacks in front."""
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(line for line in lines if line and "Exception from" not in line)[-400:]
