"""config.properties as people type it, the file that the server picks, and `run`'s copy of it."""

import json
from pathlib import Path

import pytest

from servepin_torchserve.config.properties import read_properties
from tests.plugin_torchserve.launches import LAUNCHER, ONE, TWO, codes, finding

BOTH = LAUNCHER + TWO
IN_FILE = "model_store=store\nload_models=plain.mar\n"
SNAPSHOT = "model_snapshot=" + json.dumps(
    {"models": {"saved": {"1.0": {"marName": "plain.mar", "minWorkers": 3}}}}
)


def copy_of(mend):
    return read_properties(Path(mend.env["TS_CONFIG_FILE"]))


@pytest.mark.parametrize(
    ("saved", "misread"),
    [
        (BOTH.replace("\n", "\r\n"), False),
        ("! note\n  cpu_launcher_enable : TRUE\ndefault_workers_per_model 2", False),
        (("# note\n" + BOTH).encode("utf-8-sig"), False),
        ("# café\n" + BOTH + "debug=false \nmodel_metrics_auto_detect=no\n", False),
        (BOTH.encode("utf-8-sig"), True),
        (BOTH.encode("utf-16"), True),
        (BOTH.replace("\n", " \n"), True),
        (BOTH.replace("\n", " # why\n"), True),
        (BOTH.replace("true", '"true"'), True),
        (BOTH.replace("true", "yes"), True),
        (BOTH.replace("_", "-"), True),
        (BOTH.upper(), True),
        (b"# caf\xe9\n" + BOTH.encode(), True),
        (BOTH + "number_of_gpu=0 \n", True),
    ],
)
def test_each_spelling_gives_the_clean_result_or_names_the_cause(site, saved, misread):
    expected = {"launcher-outside-limits", *["config-misread"] * misread}
    assert codes(site.set(saved, "plain.mar", cpuset="0-1").check()) == expected
    if misread:
        mend = site.set(saved, cpuset=None).run()
        copy = copy_of(mend)
        assert copy.is_utf8
        assert copy.for_java["cpu_launcher_enable"].lower() == "true"
        assert copy.for_java["default_workers_per_model"] == "2"
        assert codes(mend) == {"mended"}


@pytest.mark.parametrize(
    "line",
    ["model_store: store", "model_store=\\\n  store", "MODEL_STORE=store", "model_store=$$STORE$$"],
)
def test_a_model_store_that_the_script_misses_is_corrected(site, line):
    site.flags, site.env["STORE"] = ["--ts-config", "config.properties"], "store"
    site.set(f"{line}\nload_models=plain.mar\nvmargs=-Xmx1g -Da=b\n{ONE}")
    assert "model_store=FOLDER" in finding(site.check(), "config-misread").message
    assert copy_of(site.run()).for_script == {"model_store": "store", "vmargs": "-Xmx1g -Da=b"}
    assert codes(site.run()) == {"mended"}


@pytest.mark.parametrize(
    "saved",
    [
        "LOAD_MODELS=plain.mar\n",
        "load_models=plain.mar, b=plain.mar\n",
        "\ufeffinference_address=http://0.0.0.0:8080\n",
        "enable_envvars_config=true \n",
    ],
)
def test_run_does_not_put_other_settings_into_force_in_a_launch_that_works(site, saved):
    mend = site.set(saved + ONE).run()
    assert "TS_CONFIG_FILE" not in mend.env
    assert "servepin run" not in finding(mend, "config-misread").fix


def test_the_copy_of_a_default_config_does_not_wake_its_jvm_arguments(site):
    site.flags = ["--ncs", "--model-store", "store"]
    site.set(b"# caf\xe9\nvmargs=-Xbroken\n" + BOTH.encode(), "plain.mar", quota=2)
    assert "config-misread" not in codes(site.check())  # only Java reads this file
    copy = copy_of(site.run())
    assert (copy.for_script, copy.is_utf8) == ({}, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("workflow_store=C:\\users\\me", "\\u in workflow_store"),
        ("job_queue_size=$$UNSET$$", "UNSET is not set"),
        ("keystore_pass=$$DOLLAR$$", "DOLLAR holds a $"),
        ("default_workers_per_model=two", "'two'"),
        ("default_workers_per_model=", "''"),
        ("default_workers_per_model=1_0", "'1_0'"),
    ],
)
def test_what_stops_the_server_is_an_error_that_run_does_not_guess_at(site, line, cause):
    site.env["DOLLAR"] = "pa$word"
    found = finding(site.set(line).check(), "config-refused")
    assert (found.severity, cause in found.message) == ("error", True)
    assert "pa$word" not in str(found)
    assert "TS_CONFIG_FILE" not in site.run().env


def test_the_script_looks_for_the_store_only_in_a_named_file(site):
    site.flags = ["--ncs"]
    assert (
        finding(site.set(IN_FILE + ONE).check(), "config-refused").fix == "Add --model-store store."
    )


def test_a_store_that_is_not_here_is_an_error_only_on_this_machine(site):
    site.flags = ["--ncs", "--model-store", "elsewhere"]
    assert any("elsewhere" in phrase for phrase in site.check().unchecked)
    site.fields["live"] = True
    assert codes(site.check()) == {"config-refused"}


def test_references_to_variables_are_substituted(site):
    site.env.update(ON="true", COUNT="3", NAME="pla")
    site.set("cpu_launcher_enable=$$ON$$\ndefault_workers_per_model=$$COUNT$$\n", quota=3)
    site.append("load_models=$$NAME$$in.mar\nkeystore_pass=$$NAME$$")
    assert (site.workers(), codes(site.check())) == ({"plain": 3}, {"launcher-outside-limits"})
    assert copy_of(site.run()).for_java["keystore_pass"] == "$$NAME$$"  # no secret is written out


def test_variables_win_only_where_they_are_enabled(site):
    site.env["TS_DEFAULT_WORKERS_PER_MODEL"] = "1"
    assert site.set(TWO, "plain.mar").workers() == {"plain": 2}
    assert "variable-ignored" in codes(site.check())
    site.append("enable_envvars_config=true")
    assert (site.workers(), codes(site.check())) == ({"plain": 1}, set())


@pytest.fixture
def snapshots(site):
    site.flags = ["--model-store", "store"]
    site.set(ONE, "plain.mar")
    (site.folder / "logs/config").mkdir(parents=True)
    return site.folder / "logs/config"


def test_the_snapshot_with_the_latest_name_wins_over_flags(site, snapshots):
    (snapshots / "20240102000000000-shutdown.cfg").write_text(SNAPSHOT)
    (snapshots / "20240101000000000-startup.cfg").write_text(SNAPSHOT.replace("3", "2"))
    assert site.workers() == {"saved": 3}
    assert "--models" in finding(site.check(), "snapshot-restored").message


@pytest.mark.parametrize("name", ["20240102000000000-shutdown.cfg", "latest.cfg"])
def test_a_dangling_link_among_the_snapshots_stops_nothing(site, snapshots, name):
    (snapshots / name).symlink_to("gone")
    assert (site.workers(), codes(site.run())) == ({"plain": 1}, {"mended"})
