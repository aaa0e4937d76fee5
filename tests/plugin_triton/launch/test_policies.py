"""Host policies under `check` and `run`, on an invented machine."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import report
from servepin import CpuSet
from servepin.hooks import Launch
from servepin_triton import plugin
from servepin_triton.config.command_line import CommandLine
from servepin_triton.config.host_policy import (
    meant_cores,
    read_policies,
    triton_cores,
    write_cores,
)
from tests.plugin_triton.models import group


@pytest.mark.parametrize(
    ("flags", "code", "severity", "told"),
    [
        ("p,cpu-cores=5", "cores-misread", "error", "p,cpu-cores=5-5"),
        ("p,cpu-cores=0,4-7", "cores-misread", "error", "CPUs 0-7, not 0,4-7"),
        ("p,cpu-cores=4,0-1", "cores-misread", "error", "p,cpu-cores=0-1,4-4"),
        ("p,cpu-cores=0-3,", "cores-misread", "error", "refused"),
        ("p,cpu-cores=3-1", "value-invalid", "error", "reversed"),
        ("p,cpu-cores=a-b", "value-invalid", "error", "a-b"),
        ("p,cpu-cores=0-99999999999", "value-invalid", "error", "largest id"),
        ("p,cpu-cores=0-7:2", "value-cut-short", "error", "as 0-7"),
        ("p,numa-node=x", "value-invalid", "error", "not a number"),
        ("p,numa-node=0,1", "value-cut-short", "error", "as 0"),
        ("p,numa-node=0,cpu-cores=1-1", "settings-joined", "error", "=p,cpu-cores=1-1"),
        ("p,cpu-cores=8-31", "cores-outside-cpuset", "warning", "cut to 8-11"),
        ("p,cpu-cores=12-15", "cores-outside-cpuset", "error", "0-11"),
        ("p,numa-node=1", "node-outside-cpuset", "error", "numa-node=0"),
        ("p,numa-node=0 p,cpu-cores=6-9", "cores-off-node", "warning", "cpu-cores=6-7"),
        ("p,cpu-cores=0-1 p,cores=0-1", "flag-malformed", "error", "cores=0-1"),
        ("p,cpu-cores=0-1 q", "flag-malformed", "error", "NAME"),
        ("p,cpu-cores=0-1 q,cpu-cores=0-1", "policy-unused", "warning", "'q'"),
    ],
)
def test_a_fault_in_the_flags(triton, flags, code, severity, told):
    triton.add(group(1, "p"))
    findings = triton.on(cpuset="0-11", mems="0").with_policies(flags).findings()
    assert list(findings) == [code]
    assert findings[code].severity == severity
    assert told in str(findings[code])


def test_a_bad_value_of_a_policy_that_nothing_uses_is_no_error(triton):
    triton.add()
    findings = triton.with_policies("spare,cpu-cores=5 spare,numa-node=7").findings()
    assert set(findings) == {"cores-misread", "node-outside-cpuset", "policy-unused"}
    assert {finding.severity for finding in findings.values()} == {"warning"}


@pytest.mark.parametrize(
    "flags",
    [
        "--host-policy=p,numa-node=1 --host-policy=p,cpu-cores=8-9,12-12",
        "--host-policy p,cpu-cores=5 --ho=p,cpu-cores=0-7",
        "--host-policy=p,numa-node=1",
    ],
)
def test_a_sound_command_is_left_alone(triton, flags):
    triton.add(group(2, "p"))
    assert triton.with_flags(flags).findings() == {}
    assert triton.mend().command == triton.launch.command


def test_a_misspelt_policy(triton):
    triton.add(group(1, "Policy_nmua"))
    findings = triton.with_policies("policy_numa,cpu-cores=0-3").findings()
    assert set(findings) == {"policy-undefined", "policy-unused"}
    assert 'host_policy: "policy_numa"' in findings["policy-undefined"].fix


def test_default_policy_names_count_as_used(triton):
    triton.add(name="auto")
    triton.add(group(kind="MODEL") + group(kind="CPU"))
    triton.with_policies("cpu,cpu-cores=0-3 model,cpu-cores=4-7 gpu_1,cpu-cores=8-9")
    assert "'gpu_1'" in triton.findings()["policy-unused"].message
    assert triton.on(gpu_nodes=[0, 1]).findings() == {}


def test_only_a_placed_model_moves_to_its_policys_node(triton):
    triton.add(group(1, "p"), script="idle")
    triton.with_policies("p,numa-node=1")
    assert "cpu-cores=8-15" in triton.findings()["cores-off-node"].fix
    triton.under_run()
    assert triton.findings() == {}
    triton.add(group(1, "p"), "fil", name="native")
    assert list(triton.findings()) == ["cores-off-node"]


def test_run_rewrites_what_is_plain_and_drops_what_cannot_be_met(triton):
    triton.add(group(1, "p"))
    triton.with_flags("--host-policy p,cpu-cores=0,4-7 --id=x --host-policy=p,numa-node=5")
    said = triton.under_run()
    assert triton.flags[1:] == ["--host-policy=p,cpu-cores=0-0,4-7", "--id=x"]
    assert {code: f.severity for code, f in said.items()} == {
        "flags-rewritten": "note",
        "setting-dropped": "error",
    }


@pytest.mark.parametrize(
    ("command", "ours"),
    [
        ("/opt/tritonserver/bin/tritonserver", True),
        ("tini -- /opt/nvidia/nvidia_entrypoint.sh numactl -N 0 tritonserver", True),
        ("docker run image tritonserver", False),
        ("nice ls /opt/tritonserver", False),
    ],
)
def test_recognition(triton, command, ours):
    launch = Launch.parse(command.split(), {}, triton.machine)
    assert bool(plugin.servepin_recognize(launch)) == ours


@pytest.mark.slow
def test_a_policy_that_leaves_the_affinity_mask(triton, two_cpus):
    triton.add(group(1, "p"))
    command = ["tritonserver", "--model-store", triton.repository, "--ho=p,cpu-cores=1-1"]
    status, answer = report("check", *command, preexec_fn=lambda: os.sched_setaffinity(0, [0]))
    assert (status, [f["code"] for f in answer["findings"]]) == (0, ["triton-cores-outside-mask"])


@given(st.sets(st.integers(0, 300), min_size=1).map(CpuSet))
def test_what_we_write_means_the_same_to_triton(cpus):
    assert triton_cores(write_cores(cpus)) == meant_cores(write_cores(cpus)) == cpus


@given(st.sampled_from(["p,cpu-cores=", "p,numa-node=", ""]), st.text("0189-, x=²", max_size=12))
def test_any_flag_gives_a_policy_or_none(start, rest):
    for policy in read_policies([start + rest]).values():
        assert policy.cpus is None or policy.cpus


WORDS = ["--ho", "--host-policy=p,", "--backend-config", "--load-model=", "a,b=c", "=", "--", ""]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=6))
def test_any_command_line_is_read(words):
    command = CommandLine(words)
    assert all(any(value in word for word in words) for value in command.host_policies)
    assert all(flag.startswith("--") for flag in command.unread_flags())
    assert "--ho" not in command.unread_flags() or "--" in words
