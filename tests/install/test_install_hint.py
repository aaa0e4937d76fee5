"""The command that servepin gives for a missing extra works, whichever tool installed servepin."""

import os
import re
import subprocess
import sys

import pytest

from harness.environments import find_uv

pytestmark = pytest.mark.slow
INSTALL_COMMANDS = {
    "uv tool": 'uv tool install --python "$PYTHON" "$WHEEL"',
    "pipx": '"$PYTHON" -m pipx install "$WHEEL"',
    "pip": 'uv venv --seed --python "$PYTHON" "$ROOT" && "$ROOT/bin/pip" install "$WHEEL"',
}


@pytest.mark.parametrize(
    "installer",
    ["uv tool", *(pytest.param(name, marks=pytest.mark.extended) for name in ("pipx", "pip"))],
)
def test_hint_installs_missing_extra(tmp_path, repository, wheel, installer):
    root = tmp_path / "with space"
    path = [root / "bin", find_uv().parent, os.path.dirname(sys.executable), os.environ["PATH"]]
    env = {**os.environ, "PATH": os.pathsep.join(map(str, path))}
    env |= {"PYTHON": sys.executable, "WHEEL": str(wheel), "ROOT": str(root)}
    env |= {"UV_TOOL_DIR": str(root / "tools"), "UV_TOOL_BIN_DIR": str(root / "bin")}
    env |= {"PIPX_HOME": str(tmp_path / "pipx"), "PIPX_BIN_DIR": str(root / "bin")}
    env |= {"PIPX_MAN_DIR": str(tmp_path / "man")}

    def run_shell(command, directory=tmp_path):
        result = subprocess.run(command, shell=True, cwd=directory, env=env, capture_output=True)
        return result.returncode, (result.stdout + result.stderr).decode()

    status, output = run_shell(INSTALL_COMMANDS[installer])
    assert status == 0, output
    (tmp_path / "vllm.yaml").write_text("tensor-parallel-size: 1")
    check = '"$ROOT/bin/servepin" check -- vllm serve m --config vllm.yaml'
    [hint] = re.findall(r"run: (.*)", run_shell(check)[1])
    status, output = run_shell(hint, repository)
    assert status == 0, output
    status, output = run_shell(check)
    assert status in (0, 1), output
    assert "is not installed" not in output
