"""Prints the packages outside the standard library that joining and serving a request import."""

import os
import sys

before = set(sys.modules)
import servepin  # noqa: E402

with servepin.join().request():
    for name in set(sys.modules) - before:
        file = getattr(sys.modules[name], "__file__", None) or os.__file__
        if "-packages" in file or not file.startswith(os.path.dirname(os.__file__)):
            print(name.partition(".")[0])
