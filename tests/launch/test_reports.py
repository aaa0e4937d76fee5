"""What `check` says that it looked at, and what `run` says that it cured."""

import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest

from servepin import Finding, ServepinError, read_machine
from servepin.hooks import Claim, Launch, Mend, Report
from tests.support.cli import checked, codes, invoke, mended


def warning(code, message=""):
    return Finding(code, "warning", message, "")


def test_nothing_found_comes_with_what_was_looked_at(root, plugin):
    plugin(check=lambda: Report(checked=["threads"], unchecked=["caf\udce9 \x1b[2J"]))
    assert invoke("check", "--root", root, "--", "nice", "demo").stdout.splitlines() == [
        "Nothing found.",
        "Checked:",
        "  threads",
        "  the launchers in front of demo (nice)",
        "Not checked:",
        "  caf\\udce9 \\x1b[2J",
    ]


def test_a_plugin_without_a_check_does_not_pass_in_silence(root, plugin):
    plugin()
    text = invoke("check", "--root", root, "--", "demo").stdout
    assert text.splitlines() == ["Nothing was checked.", "Not checked:", "  the settings of Demo"]


@pytest.mark.parametrize(
    ("command", "phrase"),
    [("sh -c 'vllm serve m'", "whatever sh starts"), ("other -t 64", "other, which no plugin")],
)
def test_an_unknown_program_is_listed(root, command, phrase):
    assert phrase in checked(root, command)["unchecked"][0]


@pytest.fixture
def environment(tmp_path):
    """A virtual environment in which the script `demo`, version 1.2, is installed."""
    record = tmp_path / "lib/python3.10/site-packages/demo-1.2.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: demo\nVersion: 1.2\n")
    (tmp_path / "pyvenv.cfg").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(sys.executable)
    (tmp_path / "bin/demo").write_text(f"#!{tmp_path}/bin/python\n")
    (tmp_path / "bin/demo").chmod(0o755)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "flags", "listed", "phrase"),
    [
        ("{}/bin/demo", [], "checked", "Demo 1.2 (installed)"),
        ("{}/bin/python -m demo", [], "checked", "Demo 1.2 (installed)"),
        ("env PATH={}/bin demo", [], "checked", "Demo 1.2 (installed)"),
        ("{}/bin/demo", ["--server-version", "0.9"], "checked", "Demo 0.9 (from --server-version)"),
        ("demo", [], "unchecked", "(2.0 is assumed"),
        ("env PATH={}/bin uv run demo", [], "unchecked", "(2.0 is assumed"),
    ],
)
def test_the_version_is_read_or_said_to_be_assumed(
    root, plugin, environment, command, flags, listed, phrase
):
    def check(launch):
        report = Report()
        report.server_version(launch, "Demo", found=launch.installed_version("demo"), assumed="2.0")
        return report

    plugin(check=check)
    assert phrase in checked(root, command.format(environment), *flags)[listed][0]


def test_a_version_comes_from_the_programs_environment_and_not_from_ours(root, environment):
    def version(program):
        return Launch((str(program),), {}, read_machine(root)).installed_version("pytest")

    assert version(sys.executable) == metadata.version("pytest")
    assert version(environment / "bin/demo") is None


@pytest.mark.parametrize(
    ("mounts", "path", "local"),
    [
        (["here=/models"], "/models/m/1", "here/m/1"),
        (["here:/models", ".=/models/m"], "/models/m/1", "1"),
        (["/models"], "/models/m", "m"),
        (["here=/models"], "/models-2/m", "/models-2/m"),
        (["here=/"], "config.json", "config.json"),
    ],
)
def test_container_paths(root, plugin, tmp_path, monkeypatch, mounts, path, local):
    monkeypatch.chdir(tmp_path)
    Path("here").mkdir()
    plugin(check=lambda launch: Report(checked=[str(launch.local_path(path))]))
    flags = [f"--container-path={mount}" for mount in mounts]
    assert checked(root, "demo", *flags)["checked"] == [str(tmp_path / local)]


@pytest.mark.parametrize(
    ("mount", "cause"), [("models", "absolute"), ("/a/../b", "absolute"), ("gone=/m", "not exist")]
)
def test_a_bad_container_path_is_refused(root, mount, cause):
    with pytest.raises(ServepinError, match=cause):
        checked(root, "demo", "--container-path", mount)


def test_what_a_mend_cured_is_learnt_by_checking_again(root, plugin):
    def check(launch):
        threads, budget = int(launch.flag("-t")), launch.machine.budget
        found = [warning("idle", f"{budget - threads} idle")] if threads < budget else []
        return found + ([] if "FAST" in launch.env else [warning("slow")])

    def mend(launch):
        claim = Claim("demo", launch.share("demo").placements[0])
        return Mend.between(launch, launch.with_flag("-t", 2).with_env({"FAST": "1"}), claim=claim)

    plugin(check=check, mend=mend)
    made = mended(root, "demo -t 1")
    assert (made["cured"], [f["message"] for f in made["findings"]]) == (["slow"], ["6 idle"])
    assert mended(root, "demo -t 1", "--cores", 2)["cured"] == ["idle", "slow"]


def test_a_fault_that_the_mend_brings_about_is_reported(root, plugin):
    plugin(
        check=lambda launch: [warning("worse")] if launch.arguments else [],
        mend=lambda launch: Mend.between(launch, launch.with_added("--risky")),
    )
    assert codes(mended(root, "demo")) == ["worse"]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("OMP_PROC_BIND=close OMP_PLACES=cores python app.py", "openmp-binds"),
        ("GOMP_CPU_AFFINITY=0-3 KMP_AFFINITY=physical python app.py", "openmp-binds"),
        ("OMP_NUM_THREADS=64 MKL_NUM_THREADS=9 python app.py", "thread-count-over-budget"),
        ("OMP_NUM_THREADS=1 python app.py", "thread-count-caps"),
        ("OMP_NUM_THREADS=many python app.py", "thread-count-invalid"),
        ("OMP_WAIT_POLICY=active KMP_BLOCKTIME=infinite python app.py", "threads-spin"),
        ("python -I app.py", "python-isolated"),
        ("taskset -c 90 python app.py", "launcher-outside-limits"),
        ("numactl -N 90 python app.py", "launcher-outside-limits"),
    ],
)
def test_following_a_fix_leaves_a_clean_launch(root, command, code):
    (finding,) = checked(root, f"env {command}")["findings"]
    assert finding["code"] == code
    words = shlex.split(command)
    if unset := re.search(r"`unset ([^`]+)`", finding["fix"]):
        words = [word for word in words if word.partition("=")[0] not in unset[1].split()]
    elif dropped := re.match(r"Drop (\S+),", finding["fix"]):
        words.remove(dropped[1])
    else:
        words[words.index("90")] = re.search(r"within (\S+)\.", finding["fix"])[1]
    assert checked(root, shlex.join(["env", *words]))["findings"] == []
    assert codes(mended(root, shlex.join(["env", *words]))) == ["python-hooked"]


@pytest.mark.parametrize(
    "hooks",
    [
        {"check": lambda: 1},
        {"check": lambda: ["slow"]},
        {"check": lambda: [Finding("slow", "fatal", "", "")]},
        {"mend": lambda: ("demo", "-t", "2")},
        {"mend": lambda: Mend(("demo", "-t", 2))},
        {"mend": lambda: Mend(("demo",), {"THREADS": 2})},
    ],
)
def test_an_answer_of_the_wrong_kind_leaves_the_command_as_it_was(root, plugin, hooks):
    plugin(**hooks)
    made = mended(root, "nice demo")
    assert (made["command"], made["refused"]) == (["nice", "demo"], False)
    assert codes(made) == ["launch-unchecked"]
