"""MiniLM on three real servers, as a user would hand it to `servepin bench`.

Each function writes a server's files into `folder`, and returns bench's arguments and variables.
"""

import json
import sysconfig

from benchmarks.serving import models
from benchmarks.serving.servers import torchserve as on_torchserve
from benchmarks.serving.servers import triton as on_triton
from harness.environments import DEFAULT_PYTHON, create_environment, run_uv
from harness.processes import free_ports
from harness.torchserve import BIN
from harness.triton import triton_launch

MINILM = models.Model("minilm")


def install_wheel(folder):
    """The Python of a new environment that has servepin from a wheel, and the servers from ours."""
    python = create_environment(folder / "venv", DEFAULT_PYTHON)
    run_uv("build", "--wheel", "--out-dir", folder / "dist", models.ROOT)
    run_uv("pip", "install", "--python", python, "--no-deps", *folder.glob("dist/*.whl"))
    site = next(python.parents[1].glob("lib/*/site-packages"))
    (site / "servers.pth").write_text(sysconfig.get_path("purelib"))
    return python


def torchserve(folder, python):
    (folder / "store").mkdir()
    name = on_torchserve.archive(folder / "store", MINILM, pinned=False)
    (folder / "passage.txt").write_text(models.PASSAGES[0])
    port = free_ports(1)[0]
    (folder / "config.properties").write_text(f"inference_address=http://127.0.0.1:{port}\n")
    # BaseHandler would import OpenVINO, which the tests installed and a user would not have.
    (folder / "hidden").mkdir()
    (folder / "hidden/openvino.py").write_text("raise ImportError")
    flags = ["--url", f"http://127.0.0.1:{port}/predictions/minilm", "--data", "passage.txt"]
    command = [python, BIN / "torchserve", "--start", "--ncs", "--disable-token-auth"]
    command += ["--model-store", "store", "--models", f"minilm={name}.mar"]
    return [*flags, "--", *command], {"PYTHONPATH": str(folder / "hidden")}


def triton(folder, python):
    on_triton.write_model(folder / "models/minilm", MINILM, [""])
    ids = models.inputs(MINILM)[0]
    tensor = {"name": "INPUT__0", "datatype": "INT64", "shape": ids.shape, "data": ids[0].tolist()}
    (folder / "request.json").write_text(json.dumps({"inputs": [tensor]}))
    command, env, ports = triton_launch("models", folder)
    url = f"http://127.0.0.1:{ports[0]}/v2/models/minilm/infer"
    return ["--url", url, "--data", "request.json", "--", *command], env


def gunicorn(folder, python):
    MINILM.exported("pt2")
    (folder / "ids.bin").write_bytes(models.inputs(MINILM)[0].tobytes())
    app = f"{__package__}.servers.apps:wsgi('exported', 'minilm', '.')"
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [python, "-m", "gunicorn", "-w", "{workers}", "-b", address, app]
    flags = ["--url", f"http://{address}/", "--data", "ids.bin"]
    return [*flags, "--", *command], {
        "PYTHONPATH": str(models.ROOT),
        "XDG_RUNTIME_DIR": str(folder),
    }


SERVERS = {"torchserve": torchserve, "triton": triton, "gunicorn": gunicorn}
