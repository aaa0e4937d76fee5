import pytest

from tests.plugin_torchserve import archives
from tests.plugin_torchserve.launches import Site


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A model store for real servers."""
    store = tmp_path_factory.mktemp("store")
    archives.add_packed(store, "pinned")
    archives.add(store, "plain")
    archives.add(store, "function", "plain_function.py")
    return store


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Site(tmp_path)
