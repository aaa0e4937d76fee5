"""The name under which the sitecustomize.py of every packed archive imports `prepare_worker`."""

from .worker.preload import prepare_worker

__all__ = ["prepare_worker"]
