"""What a TorchServe command would start."""

from __future__ import annotations

from typing import NamedTuple

from servepin.hooks import Launch, Report

from .models import Model, read_models
from .settings import Settings


class Server(NamedTuple):
    """A launch, its settings, and the models that it loads at start-up."""

    launch: Launch
    settings: Settings
    models: list[Model]


def read_server(launch: Launch, report: Report) -> Server:
    """Read the config and the archives. What is wrong in them is added to `report`."""
    settings = Settings(launch, report)
    return Server(launch, settings, read_models(launch, settings, report))
