"""`servepin run` around a real server, with memory policy denied as Docker denies it."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import thread_masks
from harness.triton import TritonExited, running_triton
from tests.plugin_triton import models
from tests.plugin_triton.deny import AND_NO_FILTER, LIKE_DOCKER

pytestmark = pytest.mark.slow
SERVEPIN = [sys.executable, "-m", "servepin"]
RUN = [*SERVEPIN, "run", "--"]
FLAGS = ["--host-policy=policy_numa,numa-node=0", "--host-policy=policy_numa,cpu-cores=1-1"]
GROUP = models.group(policy="policy_numa")
REQUEST = {
    "inputs": [
        {"name": "ids", "datatype": "INT64", "shape": [1, 1], "data": [7]},
        {"name": "scale", "datatype": "FP32", "shape": [1, 1], "data": [1]},
    ]
}


@pytest.fixture
def repository(tmp_path, files):
    config = f"max_batch_size: 4\n{models.TENSORS}{GROUP}"
    return models.write_model(tmp_path / "models", "m", config, file=files["onnx"]).parent


@pytest.fixture
def light_repository(tmp_path):
    config = models.REPORTER_TENSORS + GROUP
    return models.write_model(tmp_path / "models", "m", config, script="reporter").parent


def seccomp_filters(pid):
    return int(re.search(r"Seccomp_filters:\t(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_the_bare_command_fails_and_check_says_so_first(repository, two_cpus):
    prefix = [*two_cpus, *LIKE_DOCKER]
    with pytest.raises(TritonExited) as exited, running_triton(repository, *FLAGS, prefix=prefix):
        pass
    error = "Unable to set NUMA memory policy: Operation not permitted"
    assert error in exited.value.log

    command = ["tritonserver", f"--model-repository={repository}", *FLAGS]
    done = subprocess.run([*prefix, *SERVEPIN, "check", "--json", *command], capture_output=True)
    [finding] = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["code"]) == (1, "triton-memory-policy-denied")
    assert error in finding["message"]


def test_the_same_command_serves_under_run(repository, two_cpus):
    models.write_model(repository, "plain", models.REPORTER_TENSORS + GROUP, script="idle")
    with running_triton(repository, *FLAGS, prefix=[*two_cpus, *LIKE_DOCKER, *RUN]) as server:
        status, answer = server.call("models/m/infer", REQUEST)
        assert status == 200, answer
        rows = next(output for output in answer["outputs"] if output["name"] == "rows")
        assert rows["data"] == pytest.approx(models.TABLE[7])
        assert thread_masks(*server.stubs("m")) == {"1"}
        assert thread_masks(*server.stubs("plain")) == {"1"}
        # Triton still applies the policy to its own threads, which a native backend runs on.
        assert thread_masks(server.process.pid) == {"0-1", "1"}
        assert re.search(r"binding-dropped\].*\n.*--cap-add SYS_NICE", server.log())

        assert Path(f"/proc/{server.process.pid}/comm").read_text() == "tritonserver\n"
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0


def test_without_a_filter_the_policies_go_by_the_environment(light_repository, two_cpus):
    prefix = [*two_cpus, *AND_NO_FILTER, *RUN]
    models.write_model(light_repository, "plain", models.X_TO_Y + GROUP, script="idle")
    flags = [*FLAGS, "--host-policy=other,cpu-cores=0-0", "--model-control-mode=explicit"]
    with running_triton(light_repository, *flags, "--load-model=*", prefix=prefix) as server:
        assert "--host-policy" not in Path(f"/proc/{server.process.pid}/cmdline").read_text()
        assert thread_masks(*server.stubs("m")) == thread_masks(*server.stubs("plain")) == {"1"}

        assert server.call("repository/models/m/load", {})[0] == 200
        config = light_repository / "m/config.pbtxt"
        config.write_text(config.read_text().replace("policy_numa", "other"))
        old = set(server.stubs("m"))
        assert server.call("repository/models/m/load", {})[0] == 200
        assert thread_masks(*set(server.stubs("m")) - old) == {"0"}


def test_without_a_filter_a_native_model_is_said_to_lose_its_cores(tmp_path):
    models.write_model(tmp_path / "models", "native", GROUP, backend="pytorch")
    command = ["tritonserver", f"--model-repository={tmp_path}/models", *FLAGS]
    dry_run = [*AND_NO_FILTER, *SERVEPIN, "run", "--dry-run", "--json", "--", *command]
    report = json.loads(subprocess.run(dry_run, capture_output=True).stdout)
    assert report["command"] == command[:2]
    errors = [finding["code"] for finding in report["findings"] if finding["severity"] == "error"]
    assert errors == ["triton-policy-dropped"]


def test_cores_that_do_not_exist_are_cut_with_a_warning(light_repository, cgroup, two_cpus):
    flags = [FLAGS[0], "--host-policy=policy_numa,cpu-cores=0-15"]
    prefix = [*cgroup(cpus="0-1").prefix, *LIKE_DOCKER, *RUN]
    with running_triton(light_repository, *flags, prefix=prefix) as server:
        assert thread_masks(*server.stubs("m")) == {"0-1"}
        assert re.search(r"warning \[triton-cores-outside-cpuset\].* cut to 0-1", server.log())


def test_where_nothing_is_denied_only_the_spelling_is_mended(light_repository, two_cpus):
    flag = "--host-policy=policy_numa,numa-node=0,cpu-cores=1"
    with running_triton(light_repository, flag, prefix=[*two_cpus, *RUN]) as server:
        [stub] = server.stubs("m")
        assert thread_masks(stub) == {"1"}
        assert seccomp_filters(server.process.pid) == seccomp_filters(os.getpid())
        assert Path(f"/proc/{stub}/numa_maps").read_text().split()[1] == "bind:0"
