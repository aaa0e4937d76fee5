"""`servepin fix`, with a plugin that sets a count in a file."""

import json

import pytest

from servepin import Finding, ServepinError
from servepin.files import read_text
from servepin.hooks import FileEdit
from tests.support.cli import invoke

OLD = b"# caf\xe9\r\ncount: 64\r\n"
NEW = b"# caf\xe9\r\ncount: 8\r\n"


@pytest.fixture
def config(tmp_path, plugin):
    def check():
        return [Finding("many", "error", "", "")] if "64" in read_text(path) else []

    def fix():
        return [FileEdit(path, read_text(path, keep_line_ends=True).replace("64", "8"), "8 fit")]

    path = tmp_path / "model" / "config"
    path.parent.mkdir()
    path.write_bytes(OLD)
    plugin(check=check, fix=fix)
    return path


def files_beside(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


def test_a_dry_run_shows_the_diff_and_writes_nothing(root, config):
    lines = invoke("fix", "--dry-run", "--root", root, "--", "demo").stdout.splitlines()
    assert {"# 8 fit", "-count: 64", "+count: 8"} <= set(lines)
    assert files_beside(config) == {"config": OLD}


def test_the_edit_keeps_every_other_byte_and_a_backup_and_is_made_once(root, config):
    done = invoke("fix", "--json", "--root", root, "--", "nice", "demo")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["findings"], report["written"]) == (0, [], True)
    assert report["edits"][0]["backup"] == f"{config}.bak"
    assert "no edit to offer" in invoke("fix", "--root", root, "--", "demo").output
    assert files_beside(config) == {"config": NEW, "config.bak": OLD}


def test_a_file_that_changes_while_the_diff_is_shown_is_left_alone(root, config, monkeypatch):
    monkeypatch.setattr("click.secho", lambda line, fg: config.write_bytes(b"mine"))
    with pytest.raises(ServepinError, match="has changed since"):
        invoke("fix", "--root", root, "--", "demo")
    assert files_beside(config) == {"config": b"mine"}
