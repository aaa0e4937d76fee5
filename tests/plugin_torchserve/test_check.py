"""What `servepin check` and `run` make of a launch's models, workers and CPU launcher."""

import json
from pathlib import Path

import pytest

from harness.processes import report, servepin
from harness.torchserve import BIN
from servepin.hooks import python_hook
from servepin_torchserve.config import archive, properties
from servepin_torchserve.launch import cpu_launcher
from tests.plugin_torchserve import archives
from tests.plugin_torchserve.launches import LAUNCHER, METRICS, ONE, TWO, codes, finding

COUNT = "minWorkers: {0}\nmaxWorkers: {0}\n"


@pytest.mark.parametrize(
    ("config", "models", "machine", "expected"),
    [
        (LAUNCHER + TWO, "plain.mar", {}, set()),
        (TWO + METRICS, "pinned.mar", {}, set()),
        (TWO, "pinned.mar", {}, {"metrics-dropped"}),
        (TWO, "plain.mar", {}, {"workers-unpinned"}),
        (ONE, "plain.mar", {}, set()),
        (ONE, "plain.mar", {"quota": 2}, {"workers-unpinned"}),
        (LAUNCHER + TWO + METRICS, "pinned.mar", {}, {"launcher-with-pinned"}),
        (LAUNCHER + TWO, "a=plain.mar b=plain.mar", {}, {"launcher-stacks-models"}),
        (LAUNCHER + TWO, "plain.mar", {"cpuset": "2-3"}, {"launcher-outside-limits"}),
        (LAUNCHER + TWO, "plain.mar", {"quota": 2}, {"launcher-outside-limits"}),
        (LAUNCHER, "plain.mar", {"smt": 2}, {"launcher-too-few-cores", "workers-over-budget"}),
        (METRICS, "all", {"cores": 1}, {"workers-over-budget"}),
        ('models={"plain": {"1.0": \\\n {"minWorkers": 1}}}', "plain.mar", {}, set()),
        ("models={oops\n" + ONE, "plain.mar", {}, {"model-unread"}),
        (TWO, "absent.mar", {}, {"model-unread"}),
        (TWO, "../store/plain.mar", {}, {"model-unread"}),
        (ONE, "plain.mar plain.mar", {}, {"model-twice"}),
        ("", "plain.mar", {"gpu_nodes": [0]}, set()),
    ],
)
def test_findings(site, config, models, machine, expected):
    assert codes(site.set(config, models, **machine).check()) == expected


@pytest.mark.parametrize(("threads", "expected"), [("2", set()), ("4", {"workers-unpinned"})])
def test_a_thread_variable_helps_only_if_it_is_small_enough(site, threads, expected):
    site.env["OMP_NUM_THREADS"] = threads
    assert codes(site.set(TWO, "plain.mar").check()) == expected


@pytest.mark.parametrize(
    "program",
    [
        "env A=1 nice -n 5 tini -- torchserve --start",
        "python3 -u -m ts.model_server",
        "/usr/bin/python3 /opt/bin/torchserve --start",
    ],
)
def test_the_server_is_seen_behind_launchers(site, program):
    site.program = program.split()
    assert "workers-unpinned" in codes(site.set(TWO, "plain.mar").check())


def test_a_launchers_mask_sets_the_default_worker_count(site):
    site.program = ["taskset", "-c", "0-2", *site.program]
    assert site.set("", "plain.mar").workers() == {"plain": 3}


def test_the_frontend_started_by_java_itself_is_read(site):
    site.program = ["java", "-cp", "x", "org.pytorch.serve.ModelServer", "--python", "python"]
    site.flags = ["-f", "config.properties", "-s", "store", "-m", "plain.mar", "b=plain.mar"]
    assert site.set(TWO).workers() == {"plain": 2, "b": 2}


def test_a_command_that_starts_nothing_is_left_alone(site):
    site.program, site.flags = ["torchserve", "--stop"], []
    assert (codes(site.check()), site.run().env) == (set(), {})


def test_models_all_takes_every_kind_of_archive(site):
    for name in ("a.tar.gz", "b", ".hidden.mar", "c.zip"):
        files = archives.members(name.strip(".")[0], config=COUNT.format(3))
        archives.write(site.store / name.replace("c.zip", "c.tar.gz"), files)
    (site.store / "c.tar.gz").rename(site.store / "c.tgz")
    (site.store / "junk.mar").write_text("not an archive")
    assert site.set(ONE, "all").workers() == {"a": 3, "b": 3, "pinned": 1, "plain": 1}
    assert finding(site.check(), "model-unread").severity == "warning"


@pytest.mark.parametrize(
    ("config", "model_config", "workers", "code", "severity"),
    [
        (TWO, COUNT.format(1), 1, "overridden", "warning"),
        (
            TWO + 'models={"m":{"1.0":{"minWorkers":1,"maxWorkers":8}}}',
            None,
            1,
            "overridden",
            "warning",
        ),
        ('models={"m":{"1.0":{"minWorkers":2}}}', COUNT.format(1), 1, "overridden", "warning"),
        (TWO, "minWorkers: 1\n", 2, "ignored", "warning"),
        (TWO, "minWorkers: '1'\nmaxWorkers: 1\n", 2, "ignored", "warning"),
        (TWO, "min_workers: 1\nmax_workers: 1\n", 2, "ignored", "warning"),
        (TWO + 'models={"m":{"1":{"minWorkers":1}}}', None, 2, "ignored", "warning"),
    ],
)
def test_a_worker_count_that_loses_is_named(site, config, model_config, workers, code, severity):
    site.add("m", config=model_config)
    assert site.set(config, "m.mar").workers() == {"m": workers}
    found = finding(site.check(), f"worker-count-{code}")
    assert found.severity == severity
    assert "minWorkers" in found.message + found.fix


def test_an_exception_to_a_default_that_others_use_is_only_a_note(site):
    site.add("m", config=COUNT.format(1))
    report = site.set(TWO, "m.mar plain.mar").check()
    assert finding(report, "worker-count-overridden").severity == "note"


@pytest.mark.parametrize(
    ("env", "config", "model_config", "workers", "on_gpu"),
    [
        ({}, "", None, 2, True),
        ({}, "", "deviceType: cpu", 2, False),
        ({}, "number_of_gpu=0", None, 4, False),
        ({}, "number_of_gpu=1", None, 1, True),
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, "", None, 4, False),
        ({"NVIDIA_VISIBLE_DEVICES": "GPU-1234"}, "", None, 1, True),
        ({"CUDA_VISIBLE_DEVICES": ""}, "", None, 2, False),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "", None, 1, False),
    ],
)
def test_only_a_model_that_computes_on_a_gpu_is_outside_the_budget(
    site, env, config, model_config, workers, on_gpu
):
    site.env.update(env)
    site.add("m", config=model_config)
    site.set(config, " ".join(f"{name}=m.mar" for name in "abcde"), gpu_nodes=[0, 0])
    assert site.workers()["a"] == workers
    assert ("workers-over-budget" not in codes(site.check())) == on_gpu


def test_on_this_machine_a_gpu_counts_only_if_the_server_can_run_nvidia_smi(site):
    site.fields["live"] = True
    assert site.set("", "plain.mar", gpu_nodes=[0]).workers() == {"plain": 4}


def test_each_torchrun_rank_counts_against_the_budget(site):
    site.add("m", config="parallelType: tp\ntorchrun:\n  nproc-per-node: 4\n")
    assert "8 workers" in finding(site.set(TWO, "m.mar").check(), "workers-over-budget").message


def test_the_report_says_what_was_and_was_not_checked(site):
    site.add("native", runtime="LSP")
    site.flags.append("--brand-new")
    report = site.set(
        TWO + "job_queue_size=5", "plain.mar native.mar https://x.test/far.mar"
    ).check()
    assert "TorchServe 0.12.0 (installed)" in report.checked
    assert "model plain 1.0: 2 workers (default_workers_per_model) of 4 threads" in report.checked
    for left_out in ("--brand-new", "job_queue_size", "far.mar", "C++", "registered later"):
        assert any(left_out in phrase for phrase in report.unchecked), left_out


def test_the_version_is_assumed_where_it_cannot_be_read(site):
    site.env["PATH"] = str(site.folder)
    assert any("0.12.0 is assumed" in phrase for phrase in site.check().unchecked)
    site.fields["server_version"] = "0.8.2"
    assert "how TorchServe 0.8.2 differs from 0.12.0" in site.check().unchecked


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ("servepin:\ncores: 1\n", "block-misplaced"),
        ("handler:\n  servepin:\n    cores: 1\n", "block-misplaced"),
        ("servpin:\n  cores: 1\n", "block-misplaced"),
        ("serve-pin:\n  allocator: jemalloc\n", "block-misplaced"),
        ("servepin:\n  coers: 1\n", "option-unknown"),
        ("servepin: 2\n", "option-invalid"),
        ("batchSize: 1\n".encode("utf-16"), "model-fails"),
        (b"# caf\xe9\nbatchSize: 1\n", "model-fails"),
        ("# nothing\n", "model-fails"),
        ("a: [\n", "model-fails"),
        ("on: 1\n", "model-fails"),
        ("\ufeffServepin:\r\n  Cores: 1\r\n", None),
        ("servepin:\nbatchSize: 1\n", None),
        ("serving:\n  workers: 1\nhandler:\n  cores: 2\n", None),
    ],
)
def test_a_model_config_as_people_write_it(site, config, code):
    site.add("m", "pinned.py", config)
    assert codes(site.set(ONE + METRICS, "m.mar").check()) == {code} - {None}


def test_archives_past_the_limits_are_listed_as_unchecked(site, monkeypatch):
    monkeypatch.setattr(archive, "MAX_TAR_BYTES", 1 << 16)
    site.add("wordy", config=" " * (2 << 20))
    archives.write(site.store / "big.tar.gz", {"weights": bytes(1 << 17), **archives.members("b")})
    report = site.set(ONE, "wordy.mar big.tar.gz").check()
    assert "error" not in {each.severity for each in report.findings}
    assert sum("wordy.mar" in phrase or "big.tar.gz" in phrase for phrase in report.unchecked) == 2


def test_a_yaml_bomb_is_refused(site):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    site.add("m", config=bomb + "servepin: {cpus: *a60}")
    assert "aliases" in finding(site.set(ONE, "m.mar").check(), "model-fails").message


def test_run_adds_the_hook_and_the_worker_counts_and_nothing_else(site):
    site.add("m", config=COUNT.format(1) + "servepin:\n  cores: 1\n")
    mend = site.set(TWO, "plain.mar m.mar").run()
    assert json.loads(mend.env.pop("SERVEPIN_TORCHSERVE_WORKERS")) == {"plain": 2}
    assert (mend.command, mend.env) == (site.launch().command, python_hook(site.env))
    assert mend.mended == {"torchserve-workers-unpinned", "torchserve-block-unused"}


def test_run_leads_a_launcher_that_fits_to_the_servers_python(site):
    site.program[0], site.env["PATH"] = str(BIN / "torchserve"), str(site.folder)
    site.set(LAUNCHER + TWO, "plain.mar")
    assert finding(site.check(), "launcher-not-found").severity == "error"
    assert site.run().env["PATH"] == f"{BIN}:{site.folder}"
    assert codes(site.run()) == {"mended"}


def test_run_translates_the_launchers_arguments_and_leaves_the_file(site):
    config = f"{LAUNCHER}{TWO}cpu_launcher_args=--node_id 1 --enable-jemalloc\n"
    env = site.set(config, "pinned.mar", nodes=2).run().env
    assert (env["SERVEPIN_NODE"], env["SERVEPIN_ALLOCATOR"]) == ("1", "jemalloc")
    assert "OMP_NUM_THREADS" not in env
    copy = Path(env["TS_CONFIG_FILE"])
    expected = {**properties.parse(config), "cpu_launcher_enable": "false"}
    assert properties.parse(copy.read_text()) == expected
    assert (copy.stat().st_mode & 0o077, site.config_file.read_text()) == (0, config)


def test_run_gives_no_private_copy_to_a_server_of_another_user(site):
    site.program = ["gosu", "nobody", *site.program]
    mend = site.set(LAUNCHER + TWO, "plain.mar", quota=2).run()
    assert "TS_CONFIG_FILE" not in mend.env
    assert "launcher-outside-limits" in codes(mend)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--use_logical_core", {"smt": "on"}),
        ("--node-id -1 --ninstances 4", {}),
        ("--core-list=0,1 --ncores-per-instance 1 --node-id 0", {"cpus": "0,1", "cores": "1"}),
        ("--latency-mode --node_id 1 --enable_tcmalloc", {"cores": "4", "allocator": "tcmalloc"}),
        ("--disable-numactl --disable-taskset", {"pin": "off"}),
    ],
)
def test_translation_of_the_launchers_arguments(arguments, options):
    assert cpu_launcher.translate(arguments) == options


@pytest.mark.slow
def test_a_missing_config_is_unreadable_input_for_check_and_no_obstacle_for_run():
    command = ["--", "torchserve", "--start", "--ts-config", "nowhere"]
    done = servepin("check", *command)
    assert (done.returncode, "nowhere" in done.stderr) == (2, True)
    result = report("run", "--dry-run", *command)[1]
    assert result["command"] == command[1:]
    assert [each["code"] for each in result["findings"]] == ["launch-unchecked"]


@pytest.mark.slow
def test_paths_in_a_container_are_read_through_container_path(site):
    site.set("model_store=/home/model-server/store\nload_models=plain.mar\n" + ONE)
    command = ["--", "torchserve", "--ts-config", "/home/model-server/config.properties"]
    mapping = ["--container-path", "/home/model-server"]
    _, result = report("check", *mapping, *command, cwd=site.folder)
    assert any(phrase.startswith("model plain 1.0: 1 worker") for phrase in result["checked"])
