"""Generative models: graph folders, `--task`, `--source_model` and diffusion."""

import pytest

from harness.ovms.models import GIB, MIB, write_diffusion, write_export, write_llm

LOCAL = ["--model_name", "m", "--model_path", "repo/org/m", "--rest_port", "8000"]
PULLED = ["--source_model", "org/m", "--model_repository_path", "repo", "--rest_port", "8000"]
TEXT = ["--task", "text_generation"]
NESTED = '{"DEVICE_PROPERTIES": {"NPU": {"MAX_PROMPT_LEN": 2048}}}'


@pytest.fixture
def folder(repo):
    return repo / "org/m"


@pytest.mark.parametrize("flags", [LOCAL, PULLED, [*LOCAL, *TEXT], [*PULLED, *TEXT]])
@pytest.mark.parametrize("downloaded", [True, False])
def test_the_cache_of_a_task_must_fit(check, cards, folder, flags, downloaded):
    if downloaded:
        write_export(folder, mib=100)
    flags, env = [*flags, "--target_device", "GPU"], cards(GPU=(4 * GIB, 4 * GIB))
    refused = check(*flags, "--cache_size", 64, env=env)
    assert "KV cache 64.0 GiB" in refused.text("ovms-memory-exceeded")
    assert ("weights of" in refused.unchecked) != downloaded
    assert check(*flags, "--cache_size", 2, env=env).status == 0
    assert check(*flags, "--cache_size", 64, "--pipeline_type", "LM", env=env).status == 0


def test_the_weights_of_a_task_and_its_draft_must_fit(check, folder):
    write_export(folder, mib=600)
    write_export(folder / "org-small", mib=500)
    assert check(*PULLED, *TEXT, memory_limit=GIB).status == 0
    both = check(*PULLED, *TEXT, "--draft_source_model", "org/small", memory_limit=GIB)
    assert both.problems == {"ovms-memory-exceeded"}


@pytest.mark.parametrize(("source", "gib"), [("flags", 10), ("graph", 8)])
def test_older_releases_have_a_fixed_cache_by_default(check, folder, source, gib):
    write_llm(folder, "", mib=1)
    flags = [*PULLED, *TEXT] if source == "flags" else LOCAL
    old = check(*flags, version="2025.3", memory_limit=4 * GIB)
    assert f"KV cache {gib}.0 GiB" in old.text("ovms-memory-exceeded")
    assert check(*flags, version="2025.4", memory_limit=4 * GIB).status == 0


def test_an_llm_folder_needs_no_task_from_2026_3(check, folder):
    write_export(folder, mib=1)
    assert check(*LOCAL).problems == check(*LOCAL, version="2026.3").problems == set()
    assert check(*LOCAL, version="2026.2").problems == {"ovms-model-broken"}
    assert check(*LOCAL, *TEXT, version="2026.2").problems == set()


@pytest.mark.parametrize(
    ("flags", "problems"),
    [
        (
            [*LOCAL, *TEXT, "--target_device", "NPU", "--plugin_config", NESTED],
            {"ovms-limit-unchecked"},
        ),
        ([*LOCAL, *TEXT, "--target_device", "CPU"], set()),
        ([*LOCAL, *TEXT, "--nireq", 4], {"ovms-flag-invalid"}),
        ([*LOCAL, "--task", "chat"], {"ovms-flag-invalid"}),
        ([*LOCAL, *TEXT, "--cache_size", "8GB"], {"ovms-flag-invalid"}),
        (
            [*LOCAL, *TEXT, "--plugin_config", '{"INFERENCE_PRECISION_HINT": "fp32"}'],
            {"ovms-value-invalid"},
        ),
        (
            [*LOCAL, "--task", "rerank", "--num_streams", 2, '--plugin_config={"NUM_STREAMS": 2}'],
            {"ovms-flag-invalid"},
        ),
        (["--source_model", "org/m", "--port", 1], {"ovms-flag-invalid"}),
        # The folder's own graph is served, unless a task's flag makes the server build another.
        (LOCAL, set()),
        ([*LOCAL, "--target_device", "CPU"], {"ovms-flag-invalid"}),
        ([*LOCAL, "--nireq", 4], {"ovms-flag-invalid"}),
        ([*LOCAL, "--plugin_config", '{"NUM_STREAMS": 1}'], {"ovms-graph-setting-ignored"}),
        ([*LOCAL, "--target_device", "CPU", "--cache_size", 1], set()),
        ([*LOCAL, "--target_device", "CPU", "--tool_parser", "phi4"], set()),
    ],
)
def test_flags_beside_a_graph_or_a_task(check, folder, flags, problems):
    write_llm(folder, "", mib=1)
    assert check(*flags).problems == problems


def test_the_repository_may_come_from_the_environment(check, folder):
    write_export(folder, mib=2048)
    env = {"OVMS_MODEL_REPOSITORY_PATH": "repo"}
    result = check("--source_model", "org/m", "--port", 1, env=env, memory_limit=GIB)
    assert result.problems == {"ovms-memory-exceeded"}


@pytest.mark.parametrize(
    ("device", "mib"),
    [("GPU", {"GPU": 1950}), ("NPU NPU GPU", {"NPU": 1800, "GPU": 150, "host": 1800})],
)
def test_diffusion_weights_are_counted_on_the_device_of_each_stage(
    folder, generate, limits, device, mib
):
    write_diffusion(folder, f'device: "{device}"')
    result = generate("--cores", 4, *limits(GPU=(8 * GIB, GIB), NPU=(8 * GIB,)))
    assert result.problems == set()
    assert {p["name"]: p["known"] // MIB for p in result.report["memory"] if p["known"]} == mib


def test_diffusion_from_flags(check, cards, folder):
    write_diffusion(folder)
    env = cards(GPU=(GIB, GIB))
    assert check(*LOCAL, "--target_device", "GPU", env=env).problems == {"ovms-memory-exceeded"}
    assert check(*LOCAL, "--target_device", "GPU CPU CPU", env=env).problems == set()
    assert "or three" in check(*LOCAL, "--target_device", "GPU CPU").text("ovms-model-broken")
