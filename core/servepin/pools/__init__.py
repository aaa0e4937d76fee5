"""One small class for each runtime's thread pool.

A worker finds torch, OpenMP and BLAS by itself. An adapter adds others with `worker.attach`.
"""

from .._base.imports import when_imported
from .._base.pool import Pool
from .._runtimes.native.openmp import shorten_openmp_spin

__all__ = ["Pool", "shorten_openmp_spin", "when_imported"]
