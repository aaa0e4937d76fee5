"""What `packing.bundle` puts into a packed model."""

import ast

import pytest

from servepin.packing import bundle

COMMAND_LIBRARIES = {"click", "rich", "pluggy"}


def imported(path, folder):
    """The full name of each module that the file imports at its top level."""
    package = path.relative_to(folder).parts[:-1]
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            yield [*above, *filter(None, (node.module or "").split("."))]


@pytest.mark.parametrize("plugin", ["servepin_torchserve", "servepin_triton"])
def test_a_bundle_is_whole_and_has_no_code_for_the_command_line(tmp_path, plugin):
    bundle(tmp_path, plugin)
    assert (tmp_path / "threadpoolctl.py").exists()
    for path in tmp_path.rglob("*.py"):
        for parts in imported(path, tmp_path):
            assert parts[0] not in COMMAND_LIBRARIES, path
            module = tmp_path.joinpath(*parts)
            if parts[0] in ("servepin", plugin):
                assert module.is_dir() or module.with_suffix(".py").exists(), (path, parts)
