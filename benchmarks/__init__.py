"""Benchmarks. docs/benchmarks.md has the commands, the method and the figures."""

import os

from harness.hub import configure_hub

configure_hub()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

IN_MEMORY = "/dev/shm"  # for ledgers, as the default one is
