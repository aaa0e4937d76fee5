"""The hook's first address, which passes on to its present one in `_runtimes/site`.

`servepin run --dry-run` prints a PYTHONPATH, so manifests and scripts still name this folder.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_present = os.path.join(os.path.dirname(os.path.dirname(_here)), "_runtimes", "site")
_path = [_present if os.path.abspath(entry) == _here else entry for entry in sys.path]
sys.path[:] = _path
del sys.modules["sitecustomize"]
__import__("sitecustomize")
