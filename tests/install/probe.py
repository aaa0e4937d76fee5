"""`probe.py NAME` runs one of these functions, inside a fresh installation."""

import importlib
import importlib.metadata
import sys
from pathlib import Path


def distributions():
    for each in importlib.metadata.distributions():
        print(each.metadata["Name"].lower().replace("_", "-"))


def modules():
    """Print each installed file, after compiling it and importing it if it is a module."""
    for file in importlib.metadata.files("servepin"):
        if file.suffix == ".py":
            compile(file.read_text("utf-8"), str(file), "exec")
            if file.stem not in ("__main__", "sitecustomize") and "site" not in file.parts:
                try:
                    importlib.import_module(".".join(file.with_suffix("").parts))
                except ImportError as error:  # only a framework may be missing
                    if (error.name or "").startswith("servepin"):
                        raise
        print(file)


def serve():
    import servepin

    with servepin.join("installed", cores=1).request():
        status = Path("/proc/self/status").read_text()
        print(servepin.__file__, status.split("Cpus_allowed_list:")[1])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
