"""The examples for Docker, Kubernetes and Slurm, by their validators. No cluster runs them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness.processes import report

ROOT = Path(__file__).resolve().parents[2]
FLEETS = ROOT / "examples" / "fleets"
DEPLOYMENT, JOB = FLEETS / "deployment.yaml", FLEETS / "serve.sbatch"
SERVERS = ("torchserve", "triton", "ovms")
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


def sbatch_flags(file):
    """sbatch parses each flag in turn, and ends at --version without asking a controller."""
    return [*re.findall(r"^#SBATCH (\S+)", file.read_text(), re.MULTILINE), "--version"]


def as_is(file):
    return [file]


@pytest.mark.parametrize(
    ("validator", "arguments", "name", "right", "wrong"),
    [
        *[("hadolint", as_is, f"{server}.Dockerfile", "COPY", "CPOY") for server in SERVERS],
        ("kubernetes-validate --strict", as_is, DEPLOYMENT.name, "subPath", "subpath"),
        ("shellcheck", as_is, JOB.name, '"$@"', "$@"),
        pytest.param(
            "sbatch", sbatch_flags, JOB.name, "--mem=32G", "--mem=lots", marks=pytest.mark.extended
        ),
    ],
)
def test_a_validator_accepts_the_example_and_refuses_a_slip(
    tmp_path, validator, arguments, name, right, wrong
):
    program, *flags = validator.split()
    if not shutil.which(program, path=PATH):
        pytest.skip(f"needs {program}")
    (tmp_path / name).write_text((FLEETS / name).read_text().replace(right, wrong))
    (tmp_path / "slurm.conf").write_text("ClusterName=none\nSlurmctldHost=localhost\n")
    env = {**os.environ, "PATH": PATH, "SLURM_CONF": str(tmp_path / "slurm.conf")}
    example, slip = (
        subprocess.run([program, *flags, *arguments(folder / name)], env=env, capture_output=True)
        for folder in (FLEETS, tmp_path)
    )
    assert example.returncode == 0, example
    assert slip.returncode != 0


def instructions(server, keyword):
    text = (FLEETS / f"{server}.Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)


def image_command(server):
    entry_point, command = (instructions(server, word)[0] for word in ("ENTRYPOINT", "CMD"))
    return json.loads(entry_point) + json.loads(command)


@pytest.mark.parametrize("server", SERVERS)
def test_an_image_copies_what_the_package_is_built_from(server):
    copied = {name for line in instructions(server, "COPY") for name in line.split()[:-1]}
    assert all((ROOT / name).exists() for name in copied)
    project = (ROOT / "pyproject.toml").read_text()
    needed = re.findall(r'"(\w+)/\w+/?[\w/.]*"', project) + re.findall(r'readme = "(.*)"', project)
    assert set(needed) - {"servepin_triton"} <= copied


@pytest.mark.parametrize("server", SERVERS)
def test_an_images_command_is_known_to_its_plugin_and_has_no_error(server, tmp_path):
    (tmp_path / "config.json").write_text('{"model_config_list": []}')
    program, subcommand, *rest = (
        word.replace("/models", str(tmp_path)) for word in image_command(server)
    )
    assert (program, subcommand) == ("servepin", "run")
    status, dry_run = report("run", "--dry-run", *rest, cwd=tmp_path)
    assert status == 0, dry_run
    assert dry_run["command"][0] == rest[1]
    generic = {"python-hooked", "cores-claimed"}
    assert not generic & {finding["code"] for finding in dry_run["findings"]}


def test_the_pods_containers_run_those_commands_and_share_a_ledger_in_memory():
    _, deployment = yaml.safe_load_all(DEPLOYMENT.read_text())
    pod = deployment["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    ledgers = []
    for container in pod["containers"]:
        assert container["command"] + container["args"] == image_command(container["name"])
        env = {variable["name"]: variable["value"] for variable in container["env"]}
        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        ledgers.append(mounts[env["SERVEPIN_DIR"]])
    assert ledgers == ["ledger", "ledger"]
    assert volumes["ledger"]["emptyDir"]["medium"] == "Memory"


def test_the_job_places_a_worker_inside_the_cpus_that_srun_binds(tmp_path, two_cpus):
    srun = tmp_path / "srun"  # a stand-in that binds the task to CPU 1
    srun.write_text('#!/bin/sh\nshift 2\nexec taskset -c 1 "$@"\n')
    srun.chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}{os.pathsep}{PATH}", "SLURM_CPUS_PER_TASK": "1"}
    worker = "import servepin; print(servepin.join('a job').placement)"
    done = subprocess.run(["bash", JOB, "python", "-c", worker], env=env, capture_output=True)
    assert re.fullmatch(rb"cpus=1 nodes=\d+ threads=1 pinned\n", done.stdout), done
