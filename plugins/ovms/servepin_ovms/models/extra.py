"""The error for a library of the `ovms` extra that is not installed."""

from __future__ import annotations

from servepin import ServepinError
from servepin.console import missing_extra


class MissingExtraError(ServepinError):
    """OpenVINO is missing here, which says nothing about the user's files."""

    @classmethod
    def of(cls, error: ImportError) -> MissingExtraError:
        missing = missing_extra("ovms", error)
        return cls(missing.cause, missing.fix)
