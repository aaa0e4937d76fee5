"""Plugins from other packages: the example, and ones written for the first release."""

import shutil
from pathlib import Path

import pytest

from harness.environments import run_uv
from harness.processes import report, servepin
from servepin import Finding
from servepin.hooks import Mend, declared_codes
from tests.support.cli import checked, codes, mended
from tests.support.machines import write_machine

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/outside_plugin"


@pytest.mark.slow
def test_an_installed_package_adds_a_server(tmp_path):
    root = write_machine(tmp_path / "root", cores=16, quota=4)
    command = ["--root", root, "--", "nice", "whisper-server", "--threads", "16"]
    assert codes(report("check", *command)[1]) == []

    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    run_uv("pip", "install", "--no-deps", "--target", tmp_path / "site", source)
    env = {"PYTHONPATH": str(tmp_path / "site")}

    assert codes(report("check", *command, env=env)[1]) == ["whisper-threads-over-budget"]
    made = report("run", "--dry-run", *command, env=env)[1]
    assert made["command"] == ["nice", "whisper-server", "--threads", "4"]
    assert made["cured"] == ["whisper-threads-over-budget"]
    assert "--threads" in servepin("explain", "whisper-threads-over-budget", env=env).stdout


def test_the_docs_show_the_example_as_it_is():
    assert (EXAMPLE / "servepin_whisper.py").read_text() in (ROOT / "docs/plugins.md").read_text()


def test_codes_are_collected_however_their_arguments_are_named(tmp_path):
    (tmp_path / "checks.py").write_text(
        'A = FindingCode("a", "First.")\n'
        'B = FindingCode("b", explanation="Second.")\n'
        'C = FindingCode(explanation="Third.", code="c")\n'
    )
    found = declared_codes(str(tmp_path / "plugin.py"))
    assert found == {"a": "First.", "b": "Second.", "c": "Third."}


def test_a_plugin_in_the_released_style_wins_over_ours_and_sees_through_launchers(root, plugin):
    def mend(launch):
        command = (*launch.command[:-1], str(launch.machine.budget))
        return Mend(command, {"A": "2"}, None, [], frozenset({"many"}))

    plugin(
        recognize=lambda launch: "mine" if launch.command[0] == "llama-server" else None,
        check=lambda launch: (Finding("many", "warning", "", ""),),
        mend=mend,
    )
    command = "taskset -c 0-2 env A=1 llama-server -t 64"
    assert codes(checked(root, command)) == ["many"]
    made = mended(root, command)
    assert made["findings"] == []
    assert " ".join(made["command"]).startswith("taskset -c 0-2 env A=2 llama-server -t 3")


def test_a_plugin_for_a_launcher_itself_gets_the_whole_command(root, plugin):
    plugin(
        recognize=lambda launch: "uv" if launch.command[0] == "uv" else None,
        mend=lambda launch: Mend(("uv", "--offline", *launch.command[1:])),
    )
    assert mended(root, "uv run app")["command"] == ["uv", "--offline", "run", "app"]
