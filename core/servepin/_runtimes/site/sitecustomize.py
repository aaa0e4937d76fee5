"""What `servepin run` puts on PYTHONPATH. Any Python may run this, so its syntax is the oldest."""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
if sys.version_info >= (3, 9):  # noqa: UP036
    __import__("_servepin_watch")

# The user's own sitecustomize is next on the path, and takes this module's place.
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
