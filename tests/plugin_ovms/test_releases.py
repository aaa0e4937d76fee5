"""Config keys and flags that only some releases accept, and idle unloading."""

import json

import pytest

from harness.ovms.models import GIB, sized, write_export, write_ir, write_llm
from servepin_ovms import plugin
from tests.support.machines import write_machine

ENTRY = {"name": "m", "base_path": "repo/m"}
GRAPH = {"name": "llm", "base_path": "repo/llm"}
MODEL = ["--model_name", "m", "--model_path", "repo/m", "--port", "9000"]
LLM = ["--model_name", "llm", "--model_path", "repo/llm", "--port", "9000"]
TEXT = [*LLM, "--task", "text_generation"]
EMBEDDINGS = [*LLM, "--task", "embeddings"]
IDLE = ["--idle_unload_timeout_seconds", 30]
PREPROCESSING = {"mean": "1", "scale": "2", "color_format": "RGB:BGR", "precision": "UINT8:FP32"}
CONFIG_INVALID, FLAG_INVALID = {"ovms-config-invalid"}, {"ovms-flag-invalid"}


@pytest.fixture(autouse=True)
def write_models(repo):
    write_ir(repo / "m/1/m.xml", sized(1))
    write_llm(repo / "llm", "", mib=1)


@pytest.mark.parametrize(
    ("keys", "lists", "accepted_in", "rejected_in"),
    [
        ({"group_name": "g"}, {}, "2026.4", "2026.3"),
        *[({key: value}, {}, "2026.5", "2026.4") for key, value in PREPROCESSING.items()],
        ({"disable_input_count_validation": True}, {}, "2026.5", "2026.4"),
        *[
            ({}, {"mediapipe_config_list": [GRAPH | keys]}, "2026.4", "2026.3")
            for keys in ({"group_name": "g"}, {"idle_unload_timeout_seconds": 5})
        ],
        ({}, {"pipeline_config_list": []}, "2026.4", "2026.5"),
        ({}, {"custom_node_library_config_list": []}, "2026.4", "2026.5"),
        ({}, {"model_config_list": [{"config": ENTRY, "note": 1}]}, "2023.3", "2024.0"),
    ],
)
def test_keys_depend_on_the_release(
    check, generate, write_config, tmp_path, keys, lists, accepted_in, rejected_in
):
    flags, file = write_config(ENTRY | keys, **lists), tmp_path / "config.json"
    assert check(*flags, version=accepted_in).codes("error") == set()
    assert check(*flags, version=rejected_in).codes("error") == CONFIG_INVALID

    original = file.read_text()
    update = ["-o", file, "--update", "--cores", 4, "--server-version"]
    assert generate(*update, rejected_in, as_json=False).status == 2
    assert file.read_text() == original
    assert generate(*update, accepted_in, as_json=False).status == 0
    expected, updated = json.loads(original), json.loads(file.read_text())
    (entry,) = updated.pop("model_config_list")
    (expected_entry,) = expected.pop("model_config_list")
    assert entry.keys() == expected_entry.keys()
    assert expected_entry["config"].items() <= entry["config"].items()
    assert expected.items() <= updated.items()


@pytest.mark.parametrize(
    "keys",
    [{"mean": [1]}, {"disable_input_count_validation": "true"}, {"idle_unload_timeout_seconds": 5}],
)
def test_invalid_model_keys_are_rejected(check, write_config, keys):
    assert check(*write_config(ENTRY | keys)).problems == CONFIG_INVALID


@pytest.mark.parametrize("entries", [5, [5], [{"note": 1}], [{"config": ENTRY | {"note": 1}}]])
def test_2023_3_still_validates_entries(check, write_config, entries):
    flags = write_config(model_config_list=entries)
    assert check(*flags, version="2023.3").problems == CONFIG_INVALID


def test_a_removed_key_suggests_server_version_if_it_is_assumed(check, write_config):
    flags = write_config(ENTRY, pipeline_config_list=[])
    assert "--server-version" in check(*flags).text("ovms-config-invalid")
    assert "--server-version" not in check(*flags, version="2026.5").text("ovms-config-invalid")


def test_entries_with_different_preprocessing_are_not_copies(check, write_config):
    result = check(*write_config(ENTRY | {"mean": "1"}, ENTRY | {"name": "n", "mean": "2"}))
    assert "ovms-copies-of-one-model" not in result.problems
    assert "the values of mean" in result.unchecked


@pytest.mark.parametrize(
    ("command", "flags", "accepted_in", "rejected_in"),
    [
        (None, IDLE, "2026.4", "2026.3"),
        (None, ["--layout", "NC"], "2026.4", "2026.5"),
        (None, ["--nireq", 0], "2026.4", "2026.5"),
        (None, ["--custom_node_resources_cleaner_interval_seconds", 1], "2026.4", "2026.5"),
        (None, ["--memory_trimming_interval_seconds", 1], "2026.5", "2026.4"),
        (None, ["--json_max_complexity", (1 << 64) - 1], "2026.5", "2026.4"),
        *[
            (command, ["--disable_input_count_validation"], "2026.4", "2026.5")
            for command in (None, LLM, TEXT)
        ],
        (MODEL, ["--disable_input_count_validation"], "2026.5", "2026.3"),
        (MODEL, ["--layout", "NC", "--mean", 1], "2026.0", "2025.4"),
        (EMBEDDINGS, ["--max_length", 8], "2026.4", "2026.3"),
        (EMBEDDINGS, ["--max_batch_size", 8], "2026.5", "2026.4"),
        # A task flag overrides graph.pbtxt, so --target_device is valid.
        (LLM, ["--chat_template_engine", "minja", "--target_device", "CPU"], "2026.5", "2026.4"),
    ],
)
def test_flags_depend_on_the_release(check, write_config, command, flags, accepted_in, rejected_in):
    command = [*(command or write_config(ENTRY)), *flags]
    assert check(*command, version=accepted_in).codes("error") == set()
    assert check(*command, version=rejected_in).codes("error") == FLAG_INVALID


@pytest.mark.parametrize(
    "command",
    [
        [*MODEL, "--scale", 2],
        [*MODEL, "--json_max_complexity", 0],
        [*MODEL, "--max_length", 8],
        [*EMBEDDINGS, "--max_batch_size", 0],
        [*TEXT, "--offload_moe_ratio", 101],
        [*TEXT, "--draft_model_path", "/draft", "--draft_source_model", "org/draft"],
    ],
)
def test_invalid_flags_are_rejected(check, command):
    assert check(*command).codes("error") == FLAG_INVALID


@pytest.mark.parametrize("version", ["2026.4", "2026.5"])
@pytest.mark.parametrize(
    "command",
    [
        [*MODEL, "--layout", "NC", "--mean", "1", "--disable_input_count_validation"],
        [*LLM, "--task", "embeddings", "--max_length", "8"],
    ],
)
def test_run_keeps_new_flags_and_sets_the_thread_count(launch, check, command, version):
    command = [*command, "--target_device", "CPU"]
    _, *rewritten = plugin.servepin_mend(launch(*command, quota=2, version=version)).command
    assert rewritten[: len(command)] == command
    properties = json.loads(rewritten[rewritten.index("--plugin_config") + 1])
    assert properties["INFERENCE_NUM_THREADS"] == "2"
    assert check(*rewritten, quota=2, version=version).problems == set()


def test_a_local_draft_model_is_counted_on_its_device(repo, check, cards):
    write_export(repo / "draft", mib=2048)
    command, env = [*TEXT, "--draft_model_path", repo / "draft"], cards(GPU=(GIB, GIB))
    assert "ovms-memory-exceeded" in check(*command, env=env).problems
    assert check(*command, "--draft_device", "CPU", env=env).codes("error") == set()


def test_offloaded_weights_are_unchecked(repo, check):
    write_llm(repo / "llm", 'offload_moe_ratio: "50"', mib=2048)
    assert check(*TEXT, memory_limit=GIB).problems == {"ovms-memory-exceeded"}
    for command in (LLM, [*TEXT, "--offload_moe_ratio", 50]):
        result = check(*command, memory_limit=GIB)
        assert result.problems == set()
        assert "offload_moe_ratio" in result.unchecked


def test_chat_template_mode_is_rejected_from_2026_5(repo, check):
    write_llm(repo / "llm", "chat_template_mode: MINJA", mib=1)
    assert check(*LLM, version="2026.4").problems == set()
    assert check(*LLM, version="2026.5").problems == {"ovms-model-broken"}


@pytest.fixture
def write_groups(repo, write_config):
    """Writes a config with a 600 MiB model and a 600 MiB graph in the given groups."""
    write_ir(repo / "m/1/m.xml", sized(600))
    write_llm(repo / "llm", "", mib=600)

    def write(*groups):
        model, graph = ({"group_name": group} if group else {} for group in groups)
        return write_config(ENTRY | model, mediapipe_config_list=[GRAPH | graph])

    return write


@pytest.mark.parametrize(
    ("groups", "flags", "loaded_together"),
    [
        ((None, None), IDLE, False),
        (("a", "b"), IDLE, False),
        (("a", "a"), IDLE, True),
        (("permanent", "b"), IDLE, True),
        (("a", "b"), [], True),
        (("a", "b"), ["--idle_unload_timeout_seconds", 0], True),
    ],
)
def test_idle_unloading_counts_one_group(check, write_groups, groups, flags, loaded_together):
    problems = check(*write_groups(*groups), *flags, memory_limit=GIB).problems
    assert ("ovms-memory-exceeded" in problems) == loaded_together
    assert ("ovms-threads-oversubscribed" in problems) == loaded_together


def test_auto_ignores_the_memory_of_other_groups(repo, check, cards, write_config):
    write_ir(repo / "m/1/m.xml", sized(600))
    entry = ENTRY | {"target_device": "AUTO:GPU,CPU"}
    flags, env = write_config(entry, entry | {"name": "n"}), cards(GPU=(GIB, GIB))
    assert "ovms-auto-falls-back" in check(*flags, env=env).problems
    assert "ovms-auto-falls-back" not in check(*flags, *IDLE, env=env).problems


@pytest.mark.parametrize(("groups", "status"), [(("a", "b"), 0), (("a", "a"), 1)])
def test_an_update_counts_one_group(generate, write_groups, tmp_path, groups, status):
    write_groups(*groups)
    root = write_machine(tmp_path / "machine", memory_limit=GIB)
    flags = ["-o", tmp_path / "config.json", "--update", "--root", root]
    result = generate(*flags, as_json=False)
    assert result.status == status
    assert "[ovms-idle-unloading-assumed]" in result.err
    assert ("[ovms-memory-exceeded]" in result.err) == bool(status)
