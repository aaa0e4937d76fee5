import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness.environments import install_packages
from tests.plugin_vllm.launches import Refusal


@pytest.fixture(scope="session")
def vllm():
    """`vllm("bind", ...)` calls a function of oracle.py, and raises Refusal if vLLM raises."""
    site_packages = install_packages("vllm-source")
    command = [sys.executable, Path(__file__).with_name("oracle.py"), site_packages]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as oracle:

        def ask(question, **keywords):
            print(json.dumps([question, keywords]), file=oracle.stdin, flush=True)
            answer = json.loads(oracle.stdout.readline())
            if "refusal" in answer:
                raise Refusal(answer["refusal"])
            return answer["value"]

        yield ask


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Relative names of models and configs are the test's own."""
    monkeypatch.chdir(tmp_path)
