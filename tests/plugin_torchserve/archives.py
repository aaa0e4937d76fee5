"""Model archives for tests, laid out as torch-model-archiver lays them out."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

from harness.torchserve import pack

HANDLERS = Path(__file__).with_name("handlers")


def members(
    name, handler="plain_class.py", config=None, *, version="1.0", runtime="python", **more
):
    """The files of an archive. `more` is for the manifest, and may name files in HANDLERS."""
    model = {"modelName": name, "modelVersion": version, "handler": handler, **more}
    used = ("probe.py", handler.partition(":")[0], *more.values())
    files = {file: (HANDLERS / file).read_bytes() for file in used if (HANDLERS / file).is_file()}
    if config is not None:
        model["configFile"] = "model-config.yaml"
        files["model-config.yaml"] = config if isinstance(config, bytes) else config.encode()
    files["MAR-INF/MANIFEST.json"] = json.dumps({"runtime": runtime, "model": model}).encode()
    return files


def write(path, files):
    """Write a .mar, a .tar.gz or a folder, as the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mar":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif path.name.endswith(".tar.gz"):
        with tarfile.open(path, "w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(f"model/{name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    else:
        for name, data in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


def add(store, name, handler="plain_class.py", config=None, **manifest):
    """Write `store`/`name`.mar, with no servepin inside."""
    return write(store / f"{name}.mar", members(name, handler, config, **manifest))


def add_packed(store, name, handler="pinned.py", config=None, env=None):
    """Build `store`/`name`.mar with `servepin pack`."""
    flags = ["--extra-files", HANDLERS / "probe.py"]
    pack(store, name, (HANDLERS / handler).read_text(), config, flags, env=env)
