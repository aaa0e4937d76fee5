"""Old releases of ONNX Runtime, each in an environment of Python 3.9."""

import os

from harness.environments import ROOT, install_environment


def install_old_release(version):
    """Return arguments for `start`: onnxruntime `version`, such as 1.7, with this checkout."""
    python = install_environment(f"onnxruntime-{version.replace('.', '-')}")
    path = [str(ROOT / "core"), str(ROOT / "plugins" / "onnxruntime")]
    return {"python": str(python), "PYTHONPATH": os.pathsep.join(path)}
