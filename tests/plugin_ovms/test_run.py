"""`run` sizes what it is sure of, and leaves the rest of a command as it is."""

import dataclasses
import json
import os
import resource

import pytest

from harness.ovms.models import sized, write_export, write_ir, write_llm
from harness.processes import report, servepin
from servepin import Options
from servepin_ovms import plugin
from servepin_ovms.launch import environment
from tests.support.machines import write_machine

MODEL = ["--model_name", "m", "--model_path", "repo/m", "--port", "9000"]
CPU = ["--target_device", "CPU"]
PULLED = ["--source_model", "org/m", "--model_repository_path", "repo", "--port", "9000"]
SIZED = {"INFERENCE_NUM_THREADS": "2", "ENABLE_CPU_PINNING": "NO"}


@pytest.fixture(autouse=True)
def models(repo):
    write_ir(repo / "m/1/m.xml", sized(1))
    write_ir(repo / "m/2/m.xml", sized(1))
    write_export(repo / "export", mib=1)
    write_llm(repo / "graph", "", mib=1)


def value_of(command, flag):
    return command[command.index(flag) + 1] if flag in command else None


def test_the_workers_are_sized_and_the_users_counts_kept(launch):
    flags = ["--config_path", "c", "--rest_port=8000", "--grpc_workers=9", "--grpc_max_threads", 5]
    mend = plugin.servepin_mend(launch(*flags, cores=8, options=Options(cores=3)))
    assert " ".join(mend.command[4:]) == "--grpc_workers=3 --grpc_max_threads 5 --rest_workers 3"
    assert len(mend.claim.placement.cpus) == 3


@pytest.mark.parametrize(
    ("program", "workers"), [("ovms", "144"), ("prlimit --nofile=65536:65536 ovms", "192")]
)
def test_rest_workers_stay_within_the_open_files_limit(launch, program, workers):
    mend = plugin.servepin_mend(launch(*MODEL, "--rest_port", 8000, program=program, cores=192))
    assert value_of(mend.command, "--rest_workers") == workers


def test_the_start_command_of_a_node_stays_within_the_usual_limit(generate, tmp_path):
    result = generate("--cores", 192, "--per-node", "-o", tmp_path / "config.json")
    assert value_of(result.report["nodes"][0]["command"], "--rest_workers") == "144"


@pytest.mark.slow
def test_the_live_open_files_limit_is_read(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (75, 75))

    command = ["--", "ovms", *MODEL, "--rest_port", 8000, "--rest_workers"]
    assert report("check", *command, 10, cwd=tmp_path, preexec_fn=limit)[0] == 0
    status, checked = report("check", *command, 11, cwd=tmp_path, preexec_fn=limit)
    assert (status, checked["findings"][0]["code"]) == (1, "ovms-rest-workers")


def given(**plugin_config):
    return ["--plugin_config", json.dumps(plugin_config)]


@pytest.mark.parametrize(
    ("flags", "version", "expected"),
    [
        ([*MODEL, *CPU], None, SIZED),
        (
            [*MODEL, *CPU, *given(PERFORMANCE_HINT="LATENCY")],
            None,
            {"PERFORMANCE_HINT": "LATENCY", **SIZED},
        ),
        (
            [*MODEL, *CPU, *given(ENABLE_CPU_PINNING=True)],
            None,
            SIZED | {"ENABLE_CPU_PINNING": True},
        ),
        (
            [*MODEL, *CPU, *given(NUM_STREAMS=4)],
            None,
            SIZED | {"NUM_STREAMS": 4, "INFERENCE_NUM_THREADS": "4"},
        ),
        ([*MODEL, *CPU, *given(CPU_THREADS_NUM="6")], None, {"CPU_THREADS_NUM": "6"}),
        (
            [*MODEL, *CPU, '--model_version_policy={"all": {}}'],
            None,
            SIZED | {"INFERENCE_NUM_THREADS": "1"},
        ),
        (MODEL, "2026.2", SIZED),
        ([*MODEL, *CPU, "--model_path", "repo/export"], None, SIZED),
        ([*PULLED, *CPU, "--task", "embeddings"], "2025.4", SIZED),
        # The server may choose a GPU, refuse the flag, or ignore it.
        (MODEL, None, None),
        ([*MODEL, "--target_device", "GPU"], None, None),
        ([*PULLED, *CPU, "--task", "embeddings"], None, None),
        ([*PULLED, *CPU, "--task", "embeddings"], "2025.3", None),
        ([*MODEL, "--model_path", "repo/graph"], "2025.3", None),
        ([*MODEL, "--model_path", "not/here"], "2025.3", None),
    ],
)
def test_under_a_quota_a_single_cpu_model_is_sized(launch, flags, version, expected):
    mend = plugin.servepin_mend(launch(*flags, version=version, cores=8, quota=2))
    assert json.loads(value_of(mend.command, "--plugin_config") or "null") == expected


@pytest.mark.slow
def test_run_says_which_models_stay_unsized(tmp_path, write_config):
    root = write_machine(tmp_path / "machine", cores=8, quota=2)

    def findings(*flags):
        _, ran = report("run", "--dry-run", "--root", root, "--", "ovms", *flags, cwd=tmp_path)
        return {finding["code"]: finding["message"] for finding in ran["findings"]}

    assert set(findings(*MODEL, *CPU, *given(NUM_STREAMS=1))) == {
        "not-pinned",
        "ovms-workers-sized",
    }
    left = findings(*write_config({"name": "m", "base_path": "repo/m"}))
    assert "all 8 cores" in left["ovms-threads-oversubscribed"]
    assert "sized" not in left["not-pinned"]


@pytest.mark.parametrize(
    ("version", "in_container", "warned"),
    [("2026.2", True, False), ("2026.2", False, True), ("2026.1", True, True), (None, True, True)],
)
def test_only_a_new_server_in_a_container_reads_the_quota(
    launch, monkeypatch, version, in_container, warned
):
    monkeypatch.setattr(environment, "in_recognised_container", lambda: in_container)
    live = dataclasses.replace(launch(*MODEL, *CPU, version=version, quota=2), live=True)
    assert bool(plugin.servepin_check(live).findings) == warned


@pytest.mark.parametrize(("in_container", "severity"), [(True, "error"), (False, "warning")])
def test_grpc_workers_stop_the_server_only_where_it_counts_the_mask(
    launch, monkeypatch, in_container, severity
):
    monkeypatch.setattr("servepin_ovms.launch.flags.in_recognised_container", lambda: in_container)
    live = dataclasses.replace(launch(*MODEL, *CPU, "--grpc_workers", 3, cpuset="0-1"), live=True)
    assert [finding.severity for finding in plugin.servepin_check(live).findings] == [severity]


def test_other_modes_are_left_alone(launch):
    assert plugin.servepin_mend(launch("--pull", "--source_model", "x")) is None


@pytest.mark.slow
def test_the_server_starts_on_its_claim(tmp_path):
    server = tmp_path / "ovms"
    server.write_text('#!/bin/sh\necho "$@"\ngrep Cpus_allowed_list /proc/$$/status\n')
    server.chmod(0o755)
    cpu = max(os.sched_getaffinity(0))
    done = servepin(
        "run", "--cpus", cpu, "--", server, *MODEL, *CPU, "--rest_port", 8000, cwd=tmp_path
    )
    assert done.stdout.endswith(
        f"--grpc_max_threads 8 --rest_workers 2\nCpus_allowed_list:\t{cpu}\n"
    )
