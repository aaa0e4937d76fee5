"""How a `Launch` divides a command into launchers, program and arguments, and edits its flags."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from servepin import find_flags, read_machine
from servepin._launch import mending
from servepin._launch.command.launchers import environment_after, passing_on, split_launchers
from servepin._launch.paste import FORMATS
from servepin.hooks import Launch, Mend
from tests.support.cli import checked, codes, mended
from tests.support.machines import write_files, write_machine

LAUNCHERS = [
    "env A=1 B=",
    "/usr/bin/env -i -u X --unset=Y --chdir . - A=1",
    "env -iuX --",
    "numactl -N0",
    "numactl --cpunodebind 0 --membind=0 -l",
    "numactl --physcpu 0-3 --",
    "taskset -c 0-3",
    "taskset 0xf",
    "nice",
    "nice -n -5",
    "nice -10",
    "ionice -c2 -n 7 -t",
    "chrt -f 10",
    "chrt --batch",
    "nohup",
    "setsid -w",
    "time -f %e",
    "timeout -k 5 --signal TERM 1h",
    "stdbuf -oL -e 0",
    "flock -w 5 /tmp/lock",
    "prlimit --nofile=1024",
    "tini -g -e 143 --",
    "dumb-init --rewrite 15:3",
    "gosu app:app",
    "su-exec app",
    "setpriv --reuid 1000 --regid=1000 --clear-groups",
    "/opt/nvidia/nvidia_entrypoint.sh",
    "uv run --with torch --no-sync",
    "conda run -n serving --no-capture-output",
    "poetry run",
    "tini -- gosu app env A=1 nice -n 5 numactl -N0 timeout 10",
]


@pytest.fixture(scope="module")
def parse(root):
    machine = read_machine(root)
    return lambda line, **env: Launch.parse(shlex.split(line), env, machine, cwd=Path("/srv"))


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_program_is_found_behind_a_launcher(parse, launcher):
    launch = parse(f"{launcher} /venv/bin/vllm serve m -n 2")
    assert (launch.program, launch.arguments) == ("vllm", ("serve", "m", "-n", "2"))
    assert [word for each in launch.launchers for word in each.words] == launcher.split()


@pytest.mark.parametrize(
    "server",
    [
        "vllm serve m -tp 0",
        "tritonserver --model-repository=. --host-policy=p,cpu-cores=9000-9001",
        "ovms --port 70000 --model_name m --model_path m",
        "torchserve --start --ts-config bad.properties",
        "llama-server -m m.gguf --threads=2",
    ],
)
def test_every_plugin_sees_through_launchers(root, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bad.properties").write_text("cpu_launcher_enable=true\ncpu_launcher_args=--bad\n")
    env = {"VLLM_CPU_OMP_THREADS_BIND": "0-3"}
    plain = codes(checked(root, server, env=env), "error", "warning")
    behind = checked(root, f"tini -- nice -n 5 nohup timeout 1h {server}", env=env)
    assert codes(behind, "error", "warning") == plain != []


@pytest.mark.parametrize(
    "line", ["env", "env A=1", "env -S 'a b'", "taskset -pc 0 42", "numactl --show x", "uv sync x"]
)
def test_a_launcher_that_starts_nothing_known_is_the_program(parse, line):
    assert parse(line).command == tuple(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "program", "arguments"),
    [
        ("python3.12 -u -X dev -m vllm.entrypoints.api -m x", "vllm.entrypoints.api", "-m x"),
        ("python -umhttp.server 80", "http.server", "80"),
        ("/venv/bin/python -W ignore /venv/bin/torchserve --start", "torchserve", "--start"),
        ("python -c 'import vllm' serve", "python", "serve"),
        ("python", "python", ""),
    ],
)
def test_the_program_of_a_python_command(parse, line, program, arguments):
    launch = parse(line)
    assert (launch.program, launch.arguments) == (program, tuple(arguments.split()))


def test_the_environment_and_folder_are_the_programs(parse):
    launch = parse("env -u A B=2 nice env -C app C=3 demo", A="1", B="1", D="1")
    assert (launch.env, launch.cwd) == ({"B": "2", "C": "3", "D": "1"}, Path("/srv/app"))
    assert parse("env -i demo", A="1", SERVEPIN_DIR="/d").env == {"SERVEPIN_DIR": "/d"}


@pytest.mark.parametrize(
    ("launcher", "cpus", "nodes"),
    [
        ("taskset -c 1,4-5", "1,4-5", "0-1"),
        ("taskset --cpu-list 0-6:3", "0,3,6", "0-1"),
        ("taskset 0xF0", "4-7", "0-1"),
        ("numactl --cpunodebind=1 --membind=1", "4-7,12-15", "1"),
        ("numactl -N !1 -i all", "0-3,8-11", "0-1"),
        ("numactl -C 2-3 -m0", "2-3", "0"),
        ("taskset -c 4-7 numactl -C +0-1", "4-5", "0-1"),
        ("taskset -c 0 taskset -c 1-2", "1-2", "0-1"),
    ],
)
def test_a_launchers_limits_narrow_the_machine(parse, launcher, cpus, nodes):
    limits = parse(f"{launcher} demo").machine.limits
    assert (str(limits.cpus), str(limits.nodes)) == (cpus, nodes)


def test_the_claim_and_the_counts_follow_the_launcher(root):
    made = mended(root, "numactl --cpunodebind=1 --membind=1 demo")
    assert (made["claim"]["cpus"], made["claim"]["nodes"]) == ([4, 5, 6, 7], [1])
    assert made["env"]["OMP_NUM_THREADS"] == "4"
    assert made["command"] == ["numactl", "--cpunodebind=1", "--membind=1", "demo"]


def test_taskset_reaches_the_cpuset_from_a_narrower_mask(tmp_path):
    root = write_machine(tmp_path, cores=8, cpuset="0-5", mask="0")
    assert mended(root, "taskset -c 4-7 demo")["claim"]["cpus"] == [4, 5]
    assert codes(checked(root, "taskset -c 4-7 demo"), "warning") == ["launcher-outside-limits"]
    assert codes(checked(root, "taskset -c 6-7 demo"), "error") == ["launcher-outside-limits"]


def test_limits_that_cannot_be_read_are_listed_and_left_alone(root):
    command = "numactl -N netdev:eth0 demo"
    assert "the CPUs and nodes of `numactl -N netdev:eth0`" in checked(root, command)["unchecked"]
    assert mended(root, command, "--cores", 1)["command"] == command.split()


def test_a_node_that_shares_its_cpus_with_another_is_no_error(tmp_path):
    write_machine(tmp_path, nodes=2, cores=1)
    write_files(tmp_path, {f"sys/devices/system/node/node{n}/cpulist": "0-1" for n in (0, 1)})
    assert codes(checked(tmp_path, "numactl -m 1 demo")) == []


def test_a_native_program_floats_on_its_gpus_node(tmp_path):
    root = write_machine(tmp_path, nodes=2, cores=2, gpu_nodes=[1])
    assert mended(root, "demo", "--gpu", "0000:01:00.0")["claim"]["cpus"] == [2, 3]


def test_a_pasted_dash_is_named_for_any_program(root):
    (finding,) = checked(root, "demo \u2013threads=2 '\u2014 a title'")["findings"]
    assert finding["message"].startswith("\u2013threads starts with a typographic dash")


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ("--threads 2 -t4 --thr=8", ["2", "4", "8"]),
        ("--threads -1 -t --port", ["-1", None]),
        ("--th 2 --threads-batch 2 -tb 2 -- -t 2", []),
        ("--threads= -t", ["", None]),
    ],
)
def test_flags_are_read_in_each_spelling(arguments, found):
    assert [flag.value for flag in find_flags(arguments.split(), "--thr[eads]", "-t")] == found


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("python -m demo -t 1 --thr=2 x", "python -m demo -t 1 --threads=8 x"),
        ("demo -t4", "demo -t 8"),
        ("demo -t --fast", "demo -t 8 --fast"),
        ("demo --fast -- -t 1", "demo --fast --threads 8 -- -t 1"),
    ],
)
def test_a_flag_is_set_where_it_stands_or_added(parse, before, after):
    edited = parse(before).with_flag(("--thr[eads]", "-t"), 8)
    assert (shlex.join(edited.command), edited.flag("--threads", "-t")) == (after, "8")


def test_edits_become_a_mend(parse):
    launch = parse("nice demo -t 1 a -t=2", A="1", B="1")
    made = Mend.between(launch, launch.without_flag("-t").with_env({"A": "1", "B": "2"}))
    assert (made.command, made.env) == (("demo", "a"), {"B": "2"})


PIECES = st.sampled_from(
    [
        *(launcher.split() for launcher in LAUNCHERS),
        *([word] for launcher in LAUNCHERS for word in launcher.split()),
        *([word] for word in ("python", "-m", "-X", "", "-", "--", "=", "!", "+", "9" * 5000)),
        ["setpriv", "--reset-env"],
    ]
) | st.lists(st.text(max_size=4), max_size=1)
COMMANDS = st.lists(PIECES, max_size=6).map(lambda pieces: [w for each in pieces for w in each])


@pytest.mark.slow
@settings(max_examples=300)
@given(COMMANDS)
def test_any_words_divide_without_loss_and_keep_our_variables(words):
    launchers, rest = split_launchers([*words, "demo"])
    assert [*(word for each in launchers for word in each.words), *rest] == [*words, "demo"]
    ours = {"A": "ours", "X": "a=b c"}
    passed = [word for each in passing_on(launchers, ours) for word in each.words]
    again, same = split_launchers([*passed, *rest])
    assert same == rest
    assert ours.items() <= environment_after(again, ours).items()


@given(COMMANDS, COMMANDS)
def test_any_command_is_checked_and_mended_with_its_program_intact(parse, front, back):
    launch = parse(shlex.join([*front, "demo", *back]))
    assert mending.check(launch).unchecked
    assert mending.mend(launch, {}).command[-len(launch.command) :] == launch.command
    assert launch.with_flag("--flag", "x").flag("--flag") == "x"


@given(st.lists(st.text(), min_size=1, max_size=3), st.text())
def test_a_pasted_command_reads_back_as_it_was(words, value):
    words = [*words, "\x7f\x85\u2028\U000e0001 $(HOME)"]
    made = Mend(tuple(words), {"A": value})
    assert shlex.split(FORMATS["shell"](made)) == ["env", f"A={value}", *words]
    assert json.loads(FORMATS["dockerfile"](made)[4:]) == ["env", f"A={value}", *words]
    pod = yaml.safe_load(FORMATS["pod"](made).replace("$$", "$"))
    assert pod == {"command": words, "env": [{"name": "A", "value": value}]}
