"""The server's own sample configs and schema. Their ORIGINS.md gives the verdicts."""

import copy
import json

import jsonschema
import pytest

from harness.ovms.models import sized, write_ir
from servepin_ovms.config.validation import faults

ACCEPTED = [
    "batch_sizes_and_policies",
    "boolean_pinning_shape_range",
    "empty_with_metrics",
    "gpu_single_model",
    "graph_by_name_only",
    "legacy_throughput_streams",
    "llm_graph_only",
    "pipeline_custom_nodes_layout",
    "rerank_models_and_graph",
    "six_models_relative_paths",
    "streams_as_numbers",
    "version_policies",
]


@pytest.fixture
def configs(shared):
    return shared / "ovms/configs"


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted_and_nothing_lost_in_an_update(configs, check, generate, repo, tmp_path, name):
    text = (configs / f"{name}.json").read_text()
    file = tmp_path / "config.json"
    file.write_text(text := text.replace("{path}", "/models").replace("{target_device}", "CPU"))
    version = "2026.4"  # the last release that accepts pipelines
    result = check("--config_path", file, "--rest_port", 8000, version=version)
    assert result.codes("error") == set()
    assert ("ovms-key-legacy" in result.codes("warning")) == name.startswith("legacy")
    write_ir(repo / "added/1/m.xml", sized(1))
    update = ["-o", file, "--update", "--cores", 8, "--server-version", version]
    assert generate(*update).status == 0
    updated = json.loads(file.read_text())
    assert updated["model_config_list"].pop()["config"]["name"] == "added"
    assert json.dumps(updated) == json.dumps(json.loads(text))
    assert generate(*update, "--rebalance").status == 0


@pytest.mark.parametrize(
    ("name", "code", "said"),
    [
        ("rejected_affinity_key", "ovms-key-unsupported", "'face_landmark' has the key AFFINITY"),
        ("rejected_affinity_key", "ovms-key-unsupported", "(face_detection, iris_landmark)"),
        ("batch_sizes_and_policies", "ovms-key-unsupported", "'pvb_face_multi_version' has"),
        ("version_policies", "ovms-device-invalid", "{target_device}"),
        ("empty_with_metrics", "ovms-flag-invalid", "--rest_port"),
    ],
)
def test_refused_as_they_stand(configs, check, name, code, said):
    result = check("--config_path", configs / f"{name}.json", "--port", 9000)
    assert code in result.codes("error")
    assert said in result.text(code)


def changed_copies(node):
    """Each copy differs in one place: a key added or dropped, or a value replaced."""
    yield from (None, True, -2, 0, 1.0, 10001, "custom", [], {})
    if isinstance(node, dict):
        yield {**node, "extra": "x"}
        yield from ({k: v for k, v in node.items() if k != key} for key in node)
    places = node if isinstance(node, dict) else range(len(node[:2])) if type(node) is list else ()
    for place in places:
        for replacement in changed_copies(node[place]):
            changed = copy.copy(node)
            changed[place] = replacement
            yield changed


@pytest.mark.slow
@pytest.mark.parametrize("name", ACCEPTED)
def test_our_structure_check_agrees_with_the_schema(shared, configs, name):
    schema = jsonschema.Draft4Validator(
        json.loads((shared / "ovms/config.schema.json").read_text())
    )
    for document in changed_copies(json.loads((configs / f"{name}.json").read_text())):
        assert (not faults(document)) == schema.is_valid(document), document
