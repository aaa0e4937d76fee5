"""Triton's own Python modules, which are complete only once model.py has been imported."""

from __future__ import annotations

import importlib
from typing import Any


def utils_module() -> Any:
    """The module that models know as `pb_utils`."""
    return importlib.import_module("triton_python_backend_utils")


def native_module() -> Any:
    """The built-in module that defines the classes of `pb_utils`, and some that it leaves out."""
    return importlib.import_module("c_python_backend_utils")
