import json
import os
import subprocess

import pytest

from harness.ovms.measure import GENERATOR
from harness.ovms.models import GIB, MIB, sized, write_ir
from tests.support.machines import write_machine


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.json"


def test_thread_counts_stay_until_a_rebalance(repo, generate, file):
    write_ir(repo / "a/1/m.xml", sized(1))
    before = generate("-o", file, "--cores", 6, "--hint", "throughput").models["a"]
    write_ir(repo / "b/1/m.xml", sized(1))
    added = generate("-o", file, "--cores", 8, "--update")
    assert (added.models["a"], added.threads["b"]) == (before, 2)
    write_ir(repo / "c/1/m.xml", sized(1))
    assert "--rebalance" in generate("-o", file, "--cores", 8, "--update").text(
        "ovms-threads-oversubscribed"
    )
    even = generate("-o", file, "--cores", 9, "--update", "--rebalance")
    assert even.threads == {"a": 3, "b": 3, "c": 3}
    assert [model["nireq"] for model in even.models.values()] == [3, 1, 1]


def test_what_the_user_wrote_is_kept(repo, generate, file):
    write_ir(repo / "a/1/m.xml", sized(1))
    own = {"name": "alias", "base_path": "repo/a", "layout": "NC", "nireq": 7}
    passed = {"NUM_STREAMS": 2, "INFERENCE_PRECISION_HINT": "f32"}
    document = {"model_config_list": [{"config": own | {"plugin_config": passed}}]}
    file.write_text(json.dumps(document, indent=1), "utf-16")
    (model,) = generate("-o", file, "--cores", 4, "--update").models.values()
    assert own.items() <= model.items()
    assert passed.items() <= model["plugin_config"].items()
    assert file.read_bytes().startswith(b"{")


@pytest.mark.parametrize("flags", [[], ["--rebalance"], ["--hint", "throughput"]])
def test_no_more_streams_are_written_than_nireq_can_use(repo, generate, write_config, file, flags):
    write_ir(repo / "a/1/m.xml", sized(1))
    passed = {"PERFORMANCE_HINT": "THROUGHPUT"}
    write_config({"name": "a", "base_path": "repo/a", "nireq": 2, "plugin_config": passed})
    result = generate("-o", file, "--cores", 11, "--update", *flags)
    assert (result.models["a"]["nireq"], result.threads) == (2, {"a": 11})
    assert result.models["a"]["plugin_config"]["NUM_STREAMS"] == "2"


def test_an_entry_without_base_path_gets_one(repo, generate, write_config):
    write_ir(repo / "a/1/m.xml", sized(1))
    write_config({"name": "a"}, path="repo/config.json")
    result = generate("-o", repo / "config.json", "--update", "--cores", 2)
    assert (result.models["a"]["base_path"], result.problems) == (str(repo / "a"), set())


def test_a_move_to_the_gpu_drops_the_cpu_keys(repo, generate, file):
    write_ir(repo / "a/1/m.xml", sized(1))
    generate("-o", file, "--cores", 4)
    moved = generate("-o", file, "--cores", 4, "--update", "--device", "GPU").models["a"]
    assert (moved["target_device"], moved["plugin_config"]) == ("GPU", {})
    assert generate("-o", file, "--cores", 4, "--update").models["a"] == moved


def test_other_models_count_against_the_card(repo, generate, limits, file, tmp_path):
    write_ir(repo / "a/1/m.xml", sized(900))
    write_ir(tmp_path / "other/1/m.xml", sized(900))
    other = {"name": "other", "base_path": "other", "target_device": "GPU"}
    file.write_text(old := json.dumps({"model_config_list": [{"config": other}]}))
    result = generate("-o", file, "--update", "--device", "GPU", *limits(GPU=(GIB, GIB)))
    assert (result.codes("error"), file.read_text()) == ({"ovms-memory-exceeded"}, old)


def test_a_reload_that_would_not_fit_is_a_warning(repo, generate, file, tmp_path):
    write_ir(repo / "a/1/m.xml", sized(200))
    root = write_machine(tmp_path / "machine", memory_limit=1000 * MIB)
    generate("-o", file, "--root", root)
    write_ir(repo / "b/1/m.xml", sized(1))
    flags = ["-o", file, "--root", root, "--update"]
    assert "ovms-reload-may-not-fit" not in generate(*flags).codes("warning")
    assert generate(*flags, "--rebalance").codes("warning") == {"ovms-reload-may-not-fit"}


def test_a_forgotten_container_path_is_pointed_out(repo, generate, file):
    write_ir(repo / "a/1/m.xml", sized(1))
    generate("-o", file, "--container-path", "/no/such/mount")
    assert generate("-o", file, "--update").codes("warning") == {"ovms-path-changed"}


@pytest.mark.parametrize("old", ['{"model_config_list": [', '{"_comment": 1}', "[]"])
def test_a_file_that_cannot_be_merged_is_left_alone(repo, generate, file, old):
    write_ir(repo / "a/1/m.xml", sized(1))
    file.write_text(old)
    result = generate("-o", file, "--update")
    assert (result.status, file.read_text()) == (2, old)
    assert str(file) in result.err


@pytest.mark.slow
def test_a_config_of_the_released_generator_needs_no_change(repo, generate, file, released):
    write_ir(repo / "a/1/m.xml", sized(1))
    write_ir(repo / "b/1/m.xml", sized(1))
    flags = ["-o", file, "--cores", "8"]
    env = {**os.environ, "PYTHONPATH": released}
    subprocess.run([GENERATOR, repo, *flags, "--hint", "a=throughput"], env=env, check=True)
    before = file.read_bytes()
    assert generate(*flags, "--update").problems == set()
    assert file.read_bytes() == before
