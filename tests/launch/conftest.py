import types

import pytest

from servepin._launch.plugins import plugin_manager
from servepin.hooks import hookimpl
from tests.support.machines import write_machine


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Two nodes of four cores. Core n has CPUs n and n + 8."""
    return write_machine(tmp_path_factory.mktemp("machine"), nodes=2, cores=4, smt=2)


@pytest.fixture
def plugin():
    """Registers a plugin for the program `demo`: `plugin(check=lambda launch: [])`."""

    def register(**hooks):
        hooks.setdefault("recognize", lambda launch: "Demo" if launch.program == "demo" else None)
        module = types.ModuleType("demo")
        for name, function in hooks.items():
            setattr(module, f"servepin_{name}", hookimpl(function))
        plugin_manager().register(module, "demo")

    yield register
    if plugin_manager().has_plugin("demo"):
        plugin_manager().unregister(name="demo")
