"""The base install, from a wheel and from a git URL, on the oldest Python and the newest."""

import json
import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
BASE = {"servepin", "click", "jsonschema", "pluggy", "rich", "threadpoolctl"}
OF_RICH = {"markdown-it-py", "mdurl", "pygments"}
OF_JSONSCHEMA = {"attrs", "jsonschema-specifications", "referencing", "rpds-py"}
ON_OLD_PYTHONS = {"typing-extensions"}
PROBE = Path(__file__).with_name("probe.py")


def test_it_pulls_in_no_framework(installed):
    found = set(installed.run_program("python", PROBE, "distributions").stdout.split())
    assert found - ON_OLD_PYTHONS == BASE | OF_RICH | OF_JSONSCHEMA


def test_every_source_file_ships_and_loads(installed, repository):
    done = installed.run_program("python", PROBE, "modules")
    assert done.returncode == 0, done.stderr
    packages = [*repository.glob("core/*"), *repository.glob("plugins/*/servepin*")]
    sources = {
        str(file.relative_to(package.parent))
        for package in packages
        for file in package.rglob("*")
        if file.is_file()
    }
    assert sources | {"servepin_triton/model.py"} <= set(done.stdout.split())


def test_startup_runs_no_deprecated_import_line(installed):
    result = installed.run_program("python", "-v", "-W", "error", "-c", "")
    assert result.returncode == 0
    assert not [line for line in result.stderr.splitlines() if "deprecated" in line]


def test_a_worker_is_pinned(installed, two_cpus):
    source, cpus, *_ = installed.run_program(
        "python", PROBE, "serve", prefix=two_cpus
    ).stdout.split()
    assert source.startswith(str(installed.directory))
    assert cpus == "0"


def test_the_commands_work_without_any_extra(installed, two_cpus):
    plan = installed.run_program("servepin", "plan", "--workers", 2, "--json", prefix=two_cpus)
    assert [each["cpus"] for each in json.loads(plan.stdout)["placements"]] == [[0], [1]]
    assert installed.run_program("servepin", "run", "--", "echo", "served").stdout == "served\n"
    packers = installed.run_program("python", "-m", "servepin", "pack", "--help").stdout
    assert {"torchserve", "triton"} <= set(packers.split())
    assert "REPOSITORY" in installed.run_program("ovms-gen-config", "--help").stdout


NEEDS = {
    "torchserve": "servepin pack torchserve --model-name m --handler handler.py",
    "triton": "servepin check -- tritonserver --model-repository=models",
    "ovms": "ovms-gen-config models",
    "vllm": "servepin check -- vllm serve m --config vllm.yaml",
    "onnxruntime": "python -c 'import servepin_onnxruntime'",
}


@pytest.mark.parametrize("extra", NEEDS)
def test_a_missing_extra_gives_the_command_that_adds_it(installed, extra):
    (installed.directory / "models/m/1").mkdir(parents=True, exist_ok=True)
    for name in ("handler.py", "models/m/config.pbtxt", "models/m/1/model.onnx"):
        (installed.directory / name).write_text("# never read")
    (installed.directory / "vllm.yaml").write_text("tensor-parallel-size: 1")
    done = installed.run_program(*shlex.split(NEEDS[extra]))
    assert f' install ".[{extra}]"' in " ".join((done.stdout + done.stderr).split())
    (metadata,) = installed.directory.glob("venv/lib/*/site-packages/servepin-*/METADATA")
    assert f"Provides-Extra: {extra}\n" in metadata.read_text()
