"""Checks of the served models that `servepin check` and `ovms-gen-config` both run."""
