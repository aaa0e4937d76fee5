"""`import_runtime.py MODULE`: as a worker, import a library and every module that is patched in it.

It prints the worker's finding codes. Run it under `servepin run`.
"""

import importlib
import importlib.util
import sys

import servepin
from servepin._base import imports

sys.modules["openvino.tools.ovc"] = None  # its import sends telemetry
worker = servepin.join("probe")
importlib.import_module(sys.argv[1])
attempted = set()
while names := {n for n in imports._finder.waiting if n.split(".")[0] in sys.modules} - attempted:
    attempted |= names
    for name in sorted(names):
        importlib.import_module(name)
print([finding.code for finding in worker.findings])
