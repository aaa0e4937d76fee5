"""Following a finding's fix leaves a good launch. Each case does what the fix's text says."""

import re
import shlex

import pytest

from harness.torchserve import BIN
from servepin_torchserve import plugin
from tests.plugin_torchserve.launches import LAUNCHER, METRICS, ONE, TWO, codes
from tests.plugin_torchserve.test_settings import SNAPSHOT
from tests.support.machines import write_files

CASES = {}
# Only a worker gives this one. test_run_server.py follows its fix, in a real server.
FROM_WORKERS = {"allocator-not-loaded"}
NOTHING_TO_FIX = {"mended"}


def case(code):
    """A generator that sets up the fault, yields to get the fix, and may then follow it by hand."""
    return lambda function: CASES.setdefault((code, function.__name__), function)


def follow_common_steps(site, fix):
    """The steps that fixes share: settings to write, flags to add, and `servepin run`."""
    if setting := re.match(r"(?:To use them, s|S)et ([a-z_]+=\w+)", fix):
        site.append(setting[1])
    if flags := re.match(r"Add (--[\w-]+(?: store)?)", fix):
        site.flags += flags[1].split()
    if re.search(r"[Ss]tart with `servepin run`(?!, or)", fix):
        site.env.update(site.run().env)


@case("launcher-not-found")
def without_python_on_path(site):
    site.program[0], site.env["PATH"] = str(BIN / "torchserve"), "/nowhere"
    fix = yield site.set(LAUNCHER + TWO, "plain.mar")
    site.env["PATH"] = shlex.split(re.search('PATH=(.*):"', fix)[1])[0] + ":/nowhere"


@case("launcher-with-pinned")
def launcher_and_pinned_handler(site):
    yield site.set(LAUNCHER + TWO + METRICS, "pinned.mar")


@case("launcher-outside-limits")
def launcher_in_a_cpuset(site):
    yield site.set(LAUNCHER + TWO, "plain.mar", cpuset="2-3")


@case("launcher-too-few-cores")
def launcher_with_wide_workers(site):
    yield site.set(LAUNCHER + TWO + "cpu_launcher_args=--ncores-per-instance 4", "plain.mar")


@case("launcher-stacks-models")
def launcher_with_two_models(site):
    yield site.set(LAUNCHER + TWO, "a=plain.mar b=plain.mar")


@case("launcher-on-siblings")
def launcher_with_adjacent_siblings(site):
    site.set(LAUNCHER + TWO, "plain.mar", cores=2, smt=2)
    site.machine_files = {
        f"sys/devices/system/cpu/cpu{cpu}/topology/{name}": f"{cpu & 2}-{cpu | 1}"
        for cpu in range(4)
        for name in ("thread_siblings_list", "core_cpus_list")
    }
    yield


@case("launcher-args")
def launcher_with_arguments(site):
    fix = yield site.set(LAUNCHER + TWO + "cpu_launcher_args=--node_id 1", "plain.mar", nodes=2)
    site.add("plain", config=fix.partition("model-config.yaml: ")[2])


@case("launcher-off")
def launcher_turned_off_by_run(site):
    yield site.set(LAUNCHER + TWO, "plain.mar", quota=2)


@case("config-misread")
def sloppy_lines(site):
    fix = yield site.set("LOAD_MODELS=plain.mar\ndefault_workers_per_model=1 \n")
    site.set("\n".join(fix.partition("lines: ")[2].split()))
    assert site.workers() == {"plain": 1}


@case("config-refused")
def no_model_store(site):
    site.flags = ["--ncs"]
    yield site.set("model_store=store\n" + ONE, "plain.mar")


@case("config-refused")
def unset_variable(site):
    fix = yield site.set("default_workers_per_model=$$COUNT$$", "plain.mar")
    site.env[re.fullmatch(r"Set (\w+)\.", fix)[1]] = "1"


@case("config-refused")
def windows_path(site):
    fix = yield site.set("workflow_store=C:\\users")
    assert "backslash twice" in fix
    site.set("workflow_store=C:\\\\users")


@case("variable-ignored")
def variable_without_the_switch(site):
    site.env["TS_DEFAULT_WORKERS_PER_MODEL"] = "1"
    yield site.set("", "plain.mar")


@case("variables-withheld")
def blacklisted_variables(site):
    site.env["SERVEPIN_DIR"] = "/shared"
    fix = yield site.set("blacklist_env_vars=.*DIR|.*PASSWORD")
    site.set(f"blacklist_env_vars={fix.split()[1]}(.*DIR|.*PASSWORD)")


@case("visible-devices")
def gpu_by_uuid(site):
    site.env["CUDA_VISIBLE_DEVICES"] = "GPU-1234"
    fix = yield site.set("", "plain.mar", gpu_nodes=[0, 0])
    site.env["CUDA_VISIBLE_DEVICES"] = re.search(r"=([\d,]*\d)", fix)[1]


@case("snapshot-restored")
def old_snapshot(site):
    site.flags = ["--model-store", "store"]
    write_files(site.folder, {"logs/config/20240101000000000-shutdown.cfg": SNAPSHOT})
    yield site.set(ONE, "plain.mar")


@case("snapshot-folder")
def stray_file_among_snapshots(site):
    site.flags = ["--model-store", "store"]
    write_files(site.folder / "logs/config", {"notes.txt": "", "20240101000000000-a.cfg": ""})
    site.config_file.unlink()
    assert "Move it away" in (yield)
    (site.folder / "logs/config/notes.txt").unlink()


@case("model-unread")
def url_of_an_archive_in_the_store(site):
    fix = yield site.set(ONE, "https://models.test/plain.mar")
    site.models = [re.match(r"Load it as (\S+),", fix)[1]]


@case("model-unread")
def loose_json(site):
    fix = yield site.set(ONE + "models={plain: 2}", "plain.mar")
    site.append("models=" + fix.removeprefix("Write it as ").rstrip("."))


@case("model-twice")
def backup_copy_in_the_store(site):
    (site.store / "backup.mar").write_bytes((site.store / "plain.mar").read_bytes())
    fix = yield site.set(ONE, "plain.mar backup.mar", cores=1)
    site.models[1] = fix.split()[-1]


@case("model-fails")
def config_in_utf16(site):
    site.add("m", config="batchSize: 1".encode("utf-16"))
    assert "UTF-8" in (yield site.set(ONE, "m.mar"))
    site.add("m", config="batchSize: 1")


@case("worker-count-ignored")
def min_workers_alone(site):
    site.add("m", config="minWorkers: 1")
    fix = yield site.set("", "m.mar")
    site.add("m", config="\n".join(re.findall("`(.*?)`", fix)).replace("N", "1"))


@case("worker-count-ignored")
def other_version(site):
    listed = 'models={"plain": {"1": {"minWorkers": 1}}}'
    fix = yield site.set(listed, "plain.mar")
    site.set(listed.replace('"1"', re.search('".*"', fix)[0]))


@case("worker-count-overridden")
def default_that_no_model_takes(site):
    site.add("m", config="minWorkers: 1\nmaxWorkers: 1")
    fix = yield site.set(TWO, "m.mar")
    site.set(TWO.replace(re.search(r"remove (\S+)\.", fix)[1], ""))


@case("workers-over-budget")
def default_count_for_two_models(site):
    yield site.set(METRICS, "a=pinned.mar b=pinned.mar")


@case("workers-over-budget")
def counts_in_archive_and_models_key(site):
    site.add("m", "pinned.py", "minWorkers: 8\nmaxWorkers: 8")
    listed = METRICS + 'models={"pinned": {"1.0": {"minWorkers": %s}}}'
    fix = yield site.set(listed % 8, "m.mar pinned.mar")
    count = re.search(r"to (\d+) in the model-config.yaml of m", fix)[1]
    site.add("m", "pinned.py", f"minWorkers: {count}\nmaxWorkers: {count}")
    site.set(listed % re.search(r"to (\d+) for pinned under models=", fix)[1])


@case("workers-over-budget")
def count_in_a_variable(site):
    site.env["TS_DEFAULT_WORKERS_PER_MODEL"] = "8"
    fix = yield site.set(METRICS + "enable_envvars_config=true", "pinned.mar")
    site.env.update([re.fullmatch(r"Set (\w+)=(\d+)\.", fix).groups()])


@case("workers-unpinned")
def stock_handlers(site):
    yield site.set(TWO, "plain.mar")


@case("block-unused")
def block_without_servepin(site):
    site.add("m", config="servepin:\n  cores: 2")
    yield site.set(ONE, "m.mar")


@case("block-misplaced")
def block_without_indentation(site):
    site.add("m", "pinned.py", "servepin:\ncores: 2")
    fix = yield site.set(ONE + METRICS, "m.mar")
    site.add("m", "pinned.py", "\n".join(re.findall("`(.*?)`", fix)))


@case("metrics-dropped")
def undeclared_metrics(site):
    yield site.set(ONE + "metrics_mode=prometheus", "pinned.mar")


@pytest.mark.slow
@pytest.mark.parametrize(("code", "name"), CASES)
def test_following_the_fix_leaves_a_good_launch(site, code, name):
    ask = site.run if code == "launcher-off" else site.check
    steps = CASES[code, name](site)
    next(steps)
    fix = next(each.fix for each in ask().findings if each.code == f"torchserve-{code}")
    with pytest.raises(StopIteration):
        steps.send(fix)
    follow_common_steps(site, fix)
    after = ask()
    assert code not in codes(after)
    assert [each for each in after.findings if each.severity != "note"] == []


def test_no_code_is_left_out():
    declared = {code.removeprefix("torchserve-") for code in plugin.servepin_explain()}
    assert declared == {code for code, _ in CASES} | FROM_WORKERS | NOTHING_TO_FIX
